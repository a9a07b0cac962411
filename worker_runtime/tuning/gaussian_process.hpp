#pragma once

#include <memory>
#include <span>
#include <vector>

namespace hvd::detail {

/// In the unit cube.
using Point = std::vector<double>;

/// Regression with a squared-exponential kernel, whose length on each axis is the one that makes the data most likely.
class GaussianProcess {
 public:
  struct Prediction {
    double mean;
    double deviation;
  };

  /// At least one point. The values should have mean 0 and variance 1; `noise` is the deviation of their errors.
  GaussianProcess(std::span<const Point> points, std::span<const double> values, double noise);
  ~GaussianProcess();
  GaussianProcess(const GaussianProcess&) = delete;
  GaussianProcess& operator=(const GaussianProcess&) = delete;

  Prediction at(const Point& point) const;

 private:
  struct Fit;
  std::unique_ptr<Fit> fit_;
};

}  // namespace hvd::detail
