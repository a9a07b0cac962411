#include "python/binding/training.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "python/binding/parts.hpp"
#include "python/binding/sessions.hpp"

namespace hvd::python {
namespace {

using elastic::Commits;

/// Makes `call` on the session's commits, aside, and returns its result.
template <class Call>
auto call_commits(const SessionPtr& own, Call call) {
  const auto result = std::make_shared<std::invoke_result_t<Call, Commits&>>();
  own->call([own, result, call] { *result = call(own->commits); });
  return std::move(*result);
}

/// Calls Python's `load` with a copy of the state.
Commits::Load loader_of(nb::handle load) {
  return [load](std::span<const std::byte> state) {
    call_with_gil([&] { load(nb::bytearray(state.data(), state.size())); });
  };
}

struct Balancer {
  explicit Balancer(SessionPtr own) : owner(std::move(own)) {}

  SessionPtr owner;
  std::shared_ptr<BatchBalancer> balancer = std::make_shared<BatchBalancer>(owner->session);
};

std::pair<std::size_t, std::size_t> next_share(const Balancer& own, std::size_t batch_size) {
  const auto share = std::make_shared<BatchBalancer::Share>();
  own.owner->call([own, share, batch_size] { *share = own.balancer->next(batch_size); });
  return {share->offset, share->count};
}

}  // namespace

void bind_training(nb::module_& module) {
  nb::module_ commits = module.def_submodule("commits");
  commits.def("begin", [](const SessionPtr& own, const Pieces& state) {
    const GilReleased released;
    own->commits.begin(own->session, snapshot_of(state));
  });
  commits.def("resume", [](const SessionPtr& own, nb::handle load) {
    // An interrupted call may outlast this one.
    const bool has_changed =
        call_commits(own, [load = load.inc_ref()](Commits& all) { return all.resume(loader_of(load)); });
    load.dec_ref();
    return has_changed;
  });
  commits.def("commit", [](const SessionPtr& own, const Pieces& state) {
    return call_commits(own, [snapshot = snapshot_of(state)](Commits& all) { return all.commit(snapshot); });
  });
  commits.def("begin_with_parts", [](const SessionPtr& own) {
    const auto found = call_commits(own, [own](Commits& all) { return all.begin_with_parts(own->session); });
    return found ? std::optional(std::pair(found->ranks, found->parts)) : std::nullopt;
  });
  commits.def("read_part", [](const SessionPtr& own, int part, nb::handle load) {
    own->call([own, part, load = load.inc_ref()] { own->commits.read_part(part, loader_of(load)); });
    load.dec_ref();
  });
  commits.def("save_parts", [](const SessionPtr& own, const Pieces& pieces, bool is_adopting) {
    return call_commits(own, [own, pieces, is_adopting](Commits& all) {
      return own->parted_commits.save(own->session.world(), all, pieces, is_adopting);
    });
  });
  commits.def("has_checkpoints", [](const SessionPtr& own) { return elastic::has_checkpoints(own->session); });
  commits.def("is_change_due", [](const SessionPtr& own) {
    return call_commits(own, [](Commits& all) { return all.is_change_due(); });
  });
  commits.def("restore", [](const SessionPtr& own, nb::handle load) { own->commits.restore(loader_of(load)); });
  commits.def("can_recover", [](const SessionPtr& own) { return own->commits.can_recover(); });
  commits.def("rejoin", [](const SessionPtr& own) { own->call([own] { own->commits.rejoin(); }); });
  commits.def("finish", [](const SessionPtr& own) { own->call([own] { own->commits.finish(); }); });
  commits.def("end", [](const SessionPtr& own) { own->commits.end(); });

  nb::class_<Balancer>(module, "Balancer")
      .def(nb::init<SessionPtr>())
      .def("next", next_share)
      .def("report",
           [](Balancer& own, double seconds, std::size_t count) { own.balancer->report(Seconds(seconds), count); })
      .def("limit", [](Balancer& own, std::size_t max_count) { own.balancer->limit(max_count); })
      .def_prop_ro("counts", [](const Balancer& own) { return own.balancer->counts(); });
}

}  // namespace hvd::python
