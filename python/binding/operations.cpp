#include "python/binding/operations.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <shared_mutex>

#include "python/binding/sessions.hpp"

namespace hvd::python {
namespace {

using namespace nb::literals;

/// A longer transfer is taken for one whose peer hangs.
constexpr Seconds kTimeToDetach{5};

/// The address, the dtype, the shape, and on a GPU the stream.
using TensorFields = std::tuple<std::uintptr_t, DType, std::vector<std::size_t>, std::optional<std::uintptr_t>>;

void* pointer_to(std::uintptr_t address) { return std::bit_cast<void*>(address); }

std::vector<Buffer> buffers_of(const std::vector<TensorFields>& tensors) {
  std::vector<Buffer> buffers;
  buffers.reserve(tensors.size());
  for (const auto& [address, dtype, shape, stream] : tensors) {
    const auto on_gpu = stream ? std::optional<GpuStream>(pointer_to(*stream)) : std::nullopt;
    buffers.emplace_back(pointer_to(address), dtype, shape, on_gpu);
  }
  return buffers;
}

/// `allocate` must live until the operation is done or detached.
Allocator allocator_of(nb::handle allocate) {
  if (allocate.is_none()) return {};
  return [allocate](std::span<const std::size_t> shape) {
    std::uintptr_t address = 0;
    call_with_gil([&] { address = nb::cast<std::uintptr_t>(allocate(std::vector(shape.begin(), shape.end()))); });
    return pointer_to(address);
  };
}

/// A handle that several threads can use. It keeps the objects alive whose memory the operation uses.
class PendingCall {
 public:
  PendingCall(const Ranks& ranks, Call call, nb::object tensors, nb::object allocate)
      : owner_(ranks.owner), tensors_(std::move(tensors)), allocate_(std::move(allocate)) {
    call.allocate = allocator_of(allocate_);
    const bool blocking = call.blocking && call.timeout > Seconds(0);
    std::optional<GilReleased> released;
    if (blocking) released.emplace();
    shared_->handle = ranks.communicator->submit(std::move(call));
    is_done_ = blocking && shared_->handle.ready();
  }

  PendingCall(PendingCall&&) = default;

  ~PendingCall() {
    if (!shared_ || is_done_ || is_left_to_stream_) return;
    const nb::error_scope unchanged;
    try {
      detach();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("the end of a pending operation of libhvd's");
    }
  }

  bool wait(std::optional<double> timeout) {
    if (is_done_) {
      shared_->handle.wait();
      return true;
    }
    const auto wait_for = [this](Seconds slice) {
      const std::shared_lock lock(shared_->mutex);
      return shared_->handle.wait_for(slice);
    };
    if (!wait_in_slices(wait_for, timeout ? std::optional(Seconds(*timeout)) : std::nullopt)) return false;
    is_done_ = true;
    return true;
  }

  bool wait_in_stream(std::uintptr_t stream, std::optional<double> timeout) {
    const auto wait_for = [this, stream](Seconds slice) {
      const std::shared_lock lock(shared_->mutex);
      return shared_->handle.wait_in_stream(GpuStream(pointer_to(stream)), slice);
    };
    if (!wait_in_slices(wait_for, timeout ? std::optional(Seconds(*timeout)) : std::nullopt)) return false;
    is_left_to_stream_ = true;
    return true;
  }

  bool ready() {
    if (is_done_ || is_left_to_stream_) return true;
    const GilReleased released;
    const std::shared_lock lock(shared_->mutex);
    return shared_->handle.ready();
  }

  void on_done(nb::object callback) {
    const GilReleased released;
    const std::shared_lock lock(shared_->mutex);
    shared_->handle.on_done([own = callback.release()](const std::exception_ptr& error) {
      call_with_gil([&] { nb::steal(own)(to_python(error)); });
    });
  }

  void detach() try {
    if (is_done_ || is_left_to_stream_) return;
    const auto take_back = [shared = shared_] {
      const std::lock_guard lock(shared->mutex);
      shared->handle.detach();
    };
    if (ready()) {
      const GilReleased released;
      return take_back();
    }
    // They are lost unless libhvd lets go of their memory.
    const nb::handle tensors = tensors_.release();
    const nb::handle allocate = allocate_.release();
    if (!owner_->call(take_back, kTimeToDetach)) return;
    tensors.dec_ref();
    allocate.dec_ref();
  } catch (const Error&) {
    // It is a forked child's copy.
  }

  const Handle& handle() const { return shared_->handle; }

 private:
  struct Shared {
    std::shared_mutex mutex;  ///< Only detach() changes the handle.
    Handle handle;
  };

  SessionPtr owner_;
  nb::object tensors_;
  nb::object allocate_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  bool is_done_ = false;  ///< Known to be, so that a further wait needs no lock. The GIL guards it.
  bool is_left_to_stream_ = false;
};

PendingCall submit(const Ranks& ranks, CallKind kind, const std::vector<TensorFields>& inputs,
                   const std::vector<TensorFields>& outputs, nb::object keep, std::optional<double> wait, Op op,
                   std::string name, double prescale, double postscale, Compression compression, int rank, int tag,
                   std::vector<std::size_t> splits, nb::object allocate) {
  Call call{.kind = kind,
            .inputs = buffers_of(inputs),
            .outputs = buffers_of(outputs),
            .options = {std::move(name), op, prescale, postscale, compression},
            .rank = rank,
            .tag = tag,
            .splits = std::move(splits),
            .blocking = wait.has_value(),
            .timeout = std::min(Seconds(wait.value_or(0)), kWaitSlice)};
  return {ranks, std::move(call), std::move(keep), std::move(allocate)};
}

template <class Enum>
void bind_enum(nb::module_& module, const char* name, std::initializer_list<const char*> values) {
  nb::enum_<Enum> bound(module, name);
  int next = 0;
  for (const char* value : values) bound.value(value, static_cast<Enum>(next++));
}

template <int (Communicator::*Query)() const>
int ask(const Ranks& ranks) {
  return (ranks.communicator->*Query)();
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_enum<DType>(module, "DType",
                   {"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool", "float16",
                    "bfloat16", "float32", "float64"});
  bind_enum<Op>(module, "Op", {"average", "sum", "min", "max", "product", "adasum"});
  bind_enum<Compression>(module, "Compression", {"none", "fp16", "bf16"});
  bind_enum<CallKind>(module, "Kind",
                      {"allreduce", "reduce", "broadcast", "allgather", "gather", "scatter", "alltoall",
                       "reducescatter", "barrier", "send", "recv", "join"});

  nb::class_<PendingCall>(module, "Handle")
      .def("wait", &PendingCall::wait, "timeout"_a = nb::none())
      .def("wait_in_stream", &PendingCall::wait_in_stream, "stream"_a, "timeout"_a = nb::none())
      .def("ready", &PendingCall::ready)
      .def("on_done", &PendingCall::on_done)
      .def("detach", &PendingCall::detach)
      .def_prop_ro("splits", [](const PendingCall& call) { return call.handle().splits(); })
      .def_prop_ro("rank", [](const PendingCall& call) { return call.handle().rank(); });

  nb::class_<Ranks>(module, "Communicator")
      .def_prop_ro("rank", ask<&Communicator::rank>)
      .def_prop_ro("size", ask<&Communicator::size>)
      .def_prop_ro("local_rank", ask<&Communicator::local_rank>)
      .def_prop_ro("local_size", ask<&Communicator::local_size>)
      .def_prop_ro("cross_rank", ask<&Communicator::cross_rank>)
      .def_prop_ro("cross_size", ask<&Communicator::cross_size>)
      .def("submit", submit, "kind"_a, "inputs"_a, "outputs"_a, "keep"_a.none(), "wait"_a.none(), "op"_a = Op::sum,
           "name"_a = "", "prescale"_a = 1.0, "postscale"_a = 1.0, "compression"_a = Compression::none, "rank"_a = 0,
           "tag"_a = 0, "splits"_a = nb::tuple(), "allocate"_a = nb::none());
}

}  // namespace hvd::python
