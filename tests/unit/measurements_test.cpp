#include "launcher/supervisor/startup/measurer.hpp"

#include "launcher/hosts/host_list.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

/// Answers a Measurer's messages at once, with the figures of the functions, and counts its rounds.
struct MeasuredCluster {
  explicit MeasuredCluster(int count)
      : plan{.placement = Placement(parse_host_list(fmt::format("n[0-{}]", count - 1), "-H", {}), std::nullopt)} {}

  std::vector<std::string> findings() {
    JobContext job(plan);
    std::vector<InterfaceAddress> addresses;
    for (const int host : plan.placement.all_hosts()) {
      job.hosts.reports[host] = wire::HostReport{.boot_id = std::to_string(host), .network_id = std::to_string(host)};
      job.links.set(host, LinkState::open);
      addresses.push_back({"eth0", "10.0.0.1"});
    }
    Measurer measurer(job, addresses);
    for (; !measurer.advance(); ++rounds) {
      for (const Action& action : job.take_actions()) answer(measurer, std::get<action::Send>(action));
      job.now = measurer.next_deadline();
    }
    links = measurer.measurements().links.size();
    std::vector<std::string> texts;
    for (const Finding& finding : findings_in(measurer.measurements(), [&](int host) { return job.hosts.label(host); }))
      texts.push_back(finding.text);
    return texts;
  }

  void answer(Measurer& measurer, const action::Send& send) const {
    for (const int host : send.hosts) {
      if (const auto* probe = std::get_if<wire::Probe>(&send.message)) {
        wire::LinkMeasured figures{probe->targets.at(0).host, 1e-4, 1e9, ""};
        change_link(host, figures);
        measurer.record(host, figures);
      } else if (const std::optional<wire::HostMeasured> figures = host_figures(host)) {
        measurer.record(host, *figures);
      }
    }
  }

  JobPlan plan;
  std::function<std::optional<wire::HostMeasured>(int)> host_figures = [](int) { return wire::HostMeasured{1e10}; };
  std::function<void(int, wire::LinkMeasured&)> change_link = [](int, wire::LinkMeasured&) {};
  int rounds = 0;
  std::size_t links = 0;
};

using Texts = std::vector<std::string>;

TEST_CASE("measuring covers all pairs of a few hosts, and takes no longer for many") {
  for (const int count : {2, 3, 9, 1000}) {
    MeasuredCluster cluster(count);
    cluster.change_link = [](int from, wire::LinkMeasured& link) { link.bytes_per_second *= from % 2 == 0 ? 1 : 0.6; };
    CHECK(cluster.findings().empty());
    CHECK(cluster.rounds == std::min(count, 9));
    CHECK(std::cmp_equal(cluster.links, count * std::min(count - 1, 8)));
  }
}

TEST_CASE("measuring names the host that most links lead to") {
  MeasuredCluster cluster(3);
  cluster.change_link = [](int from, wire::LinkMeasured& link) {
    if (from == 1 || link.host == 1) link.round_trip_seconds = 0.002;
  };
  CHECK(
      cluster.findings() ==
      Texts{"n1 sends slowly to all 2 hosts that were tried: a round trip of 2.00 ms, where others take 0.10 ms",
            "n1 receives slowly from all 2 hosts that were tried: a round trip of 2.00 ms, where others take 0.10 ms"});
}

TEST_CASE("what is only slow beside the other tests is no finding") {
  MeasuredCluster cluster(4);
  cluster.change_link = [&](int from, wire::LinkMeasured& link) {
    if (from == 2 && cluster.rounds < 4) link.bytes_per_second /= 10;
  };
  CHECK(cluster.findings().empty());
  CHECK(cluster.rounds == 4 + 3);
}

TEST_CASE("measuring names a slow host, a silent one, and one that lacks a GPU") {
  MeasuredCluster cluster(5);
  cluster.host_figures = [](int host) {
    const wire::HostMeasured figures{host == 1 ? 5e9 : 1e10, std::vector<wire::GpuStatus>(host == 3 ? 7 : 8)};
    return host == 2 ? std::nullopt : std::optional(figures);
  };
  CHECK(cluster.findings() ==
        Texts{"n1 computes at 5.0 GFLOP/s a core, and others at 10.0; is something else running there?",
              "n2 has not finished its test; a broken GPU can make NVML hang", "n3 has 7 GPUs, and others have 8"});
}

}  // namespace
}  // namespace hvdrun
