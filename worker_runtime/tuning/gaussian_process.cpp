#include "worker_runtime/tuning/gaussian_process.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <array>
#include <cmath>

namespace hvd::detail {
namespace {

/// The last makes an axis all but irrelevant.
constexpr std::array kKernelLengths = {0.12, 0.25, 0.5, 1.0, 3.0};
constexpr double kPriorLength = 0.4;
/// Keeps the covariance positive definite when points repeat and no noise is assumed.
constexpr double kMinVariance = 1e-6;

Eigen::Map<const Eigen::VectorXd> as_vector(std::span<const double> values) {
  return {values.data(), std::ssize(values)};
}

}  // namespace

struct GaussianProcess::Fit {
  Eigen::VectorXd covariances(const Eigen::VectorXd& point) const {
    Eigen::VectorXd result(points.cols());
    for (Eigen::Index i = 0; i < points.cols(); ++i) {
      result[i] = std::exp(-0.5 * (points.col(i) - point).cwiseQuotient(lengths).squaredNorm());
    }
    return result;
  }

  /// Returns the log of the marginal likelihood, with a weak prior on the lengths: a few points fit any of them.
  double solve() {
    Eigen::MatrixXd covariance(points.cols(), points.cols());
    for (Eigen::Index i = 0; i < points.cols(); ++i) {
      covariance.col(i) = covariances(points.col(i));
      covariance(i, i) += variance;
    }
    factor.compute(covariance);
    weights = factor.solve(values);
    double likelihood = -0.5 * values.dot(weights);
    for (Eigen::Index i = 0; i < points.cols(); ++i) likelihood -= std::log(factor.matrixLLT()(i, i));
    for (const double length : lengths) likelihood -= 0.25 * std::pow(std::log(length / kPriorLength), 2);
    return likelihood;
  }

  Eigen::MatrixXd points;  ///< One a column.
  Eigen::VectorXd values;
  double variance = 0;
  Eigen::VectorXd lengths;
  Eigen::LLT<Eigen::MatrixXd> factor;
  Eigen::VectorXd weights;
};

GaussianProcess::GaussianProcess(std::span<const Point> points, std::span<const double> values, double noise)
    : fit_(std::make_unique<Fit>()) {
  Fit& fit = *fit_;
  fit.points.resize(std::ssize(points.front()), std::ssize(points));
  for (Eigen::Index i = 0; i < fit.points.cols(); ++i) fit.points.col(i) = as_vector(points[i]);
  fit.values = as_vector(values);
  fit.variance = std::max(noise * noise, kMinVariance);
  fit.lengths.setConstant(fit.points.rows(), kPriorLength);
  double best = fit.solve();
  for (double& length : fit.lengths) {
    double chosen = length;
    for (const double tried : kKernelLengths) {
      length = tried;
      if (const double likelihood = fit.solve(); likelihood > best) {
        best = likelihood;
        chosen = tried;
      }
    }
    length = chosen;
  }
  fit.solve();
}

GaussianProcess::~GaussianProcess() = default;

GaussianProcess::Prediction GaussianProcess::at(const Point& point) const {
  const Eigen::VectorXd covariances = fit_->covariances(as_vector(point));
  const double variance = 1 - covariances.dot(fit_->factor.solve(covariances));
  return {covariances.dot(fit_->weights), std::sqrt(std::max(variance, 0.0))};
}

}  // namespace hvd::detail
