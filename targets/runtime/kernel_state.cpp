#include "targets/runtime/kernel_state.h"

#include <fmt/format.h>

#include "ir/support/scalar.h"
#include "targets/runtime/launcher.h"
#include "targets/runtime/memory_checks.h"
#include "targets/runtime/scratch.h"
#include "targets/runtime/staging.h"

namespace lanewise::runtime {

KernelState::KernelState(KernelHeader header, std::optional<Device> device,
                         std::unique_ptr<VariantSource> source)
    : header_(std::move(header)), numbers_(header_.contract), device_(device), source_(std::move(source)) {
  const std::vector<bool> packed = source_->packed();
  slots_ = std::vector<Slot>(packed.size());
  for (size_t n = 0; n < packed.size(); ++n) slots_[n].packed = packed[n];
  variant(0);
  program_ = source_->program();
  machine_ = source_->machine();
}

const Formula& KernelState::condition(size_t n) {
  return slots_[n].condition.get(mutex_, [&] { return source_->condition(n); });
}

const Variant& KernelState::variant(size_t n) {
  condition(n);
  return slots_[n].variant.get(mutex_, [&] { return source_->compile(n); });
}

void KernelState::add_findings(Report& report) {
  const std::scoped_lock lock(mutex_);
  source_->add_findings(report);
}

std::string KernelState::ir_text() {
  const ir::CriticalLock lock(mutex_);
  return ir::with_large_stack([&] { return source_->ir_text(); });
}

const Module& KernelState::module(size_t n, Driver& driver, void* stream) {
  Slot& slot = slots_[n];
  const auto find = [&]() -> const Module* {
    for (const Loaded* loaded = slot.newest.load(std::memory_order_acquire); loaded != nullptr;
         loaded = loaded->next.get()) {
      if (loaded->driver == &driver) return loaded->module.get();
    }
    return nullptr;
  };
  if (const Module* found = find()) return *found;

  const Variant& compiled = variant(n);
  const ir::CriticalLock lock(mutex_);
  if (const Module* found = find()) return *found;
  std::unique_ptr<Module> loaded;
  try {
    loaded = ir::with_large_stack([&] { return driver.load(compiled, stream); });
  } catch (const CallError& error) {
    throw CallError(
        fmt::format("kernel '{}', built for '{}': {}", header_.contract.name, header_.target, error.what()));
  }
  slot.modules = std::make_unique<Loaded>(Loaded{&driver, std::move(loaded), std::move(slot.modules)});
  slot.newest.store(slot.modules.get(), std::memory_order_release);
  return *slot.modules->module;
}

size_t KernelState::choose_variant(bool packed, const int64_t* inputs) {
  for (size_t n = 0; n < slots_.size(); ++n) {
    if ((packed || !slots_[n].packed) && condition(n)(inputs) != 0) return n;
  }
  throw CallError(fmt::format("kernel '{}': none of its variants takes arrays of these sizes and strides",
                              header_.contract.name));
}

void KernelState::read_strides(CallArguments arguments, int64_t* inputs) const {
  for (size_t n = 0; n < arguments.size(); ++n) {
    const ArrayView* array = arguments[n].array();
    inputs[numbers_.origin(n)] = array != nullptr ? array->byte_offset : 0;
    if (array == nullptr) continue;
    for (int d = 0; d < array->rank; ++d)
      inputs[numbers_.stride(n, d)] = array->shape[d] > 1 ? array->strides[d] : 0;
  }
  std::fill(inputs + numbers_.step(), inputs + numbers_.count(), 0);
}

void KernelState::call(CallArguments arguments, const Stream& stream, bool launch) {
  const Contract& contract = header_.contract;
  const Scratch<int64_t, 256> inputs(numbers_.count());
  const Scratch<int64_t> scalars(arguments.size());
  check_values(contract, arguments, inputs.data(), scalars.data());
  const Device device = common_device(contract, arguments, header_.kind);
  Driver& driver = driver_for(device, stream);
  const Arrangement arrangement = check_memory(contract, arguments, driver);

  if (device.kind != header_.kind || arrangement.misaligned >= 0) [[unlikely]] {
    if (device.kind != DeviceKind::host) {
      const int width = size_of(contract.arguments[arrangement.misaligned].dtype);
      refuse(contract, arrangement.misaligned,
             fmt::format(
                 "expected an address that is a multiple of its element size, {} bytes, got one that is not",
                 width));
    }
    const Staging staging(contract.arguments, arguments, default_device(), stream);
    call(staging.arguments(), stream, launch);
    if (launch) staging.copy_back();
    return;
  }

  read_strides(arguments, inputs.data());
  for (size_t n = 0; n < arguments.size(); ++n) {
    if (const ArgumentInfo& argument = contract.arguments[n]; argument.role == ArgumentInfo::Role::scalar)
      inputs[numbers_.origin(n)] = ir::read_scalar(argument.dtype, &scalars[n]).integer;
  }
  const size_t chosen = choose_variant(arrangement.packed, inputs.data());
  if (arrangement.has_write_only) [[unlikely]]
    check_readable(contract, arguments, driver, variant(chosen));
  const Module& loaded = module(chosen, driver, stream.handle());
  if (!launch) return;
  run_launches({.contract = contract,
                .variant = variant(chosen),
                .module = loaded,
                .driver = driver,
                .stream = stream.handle(),
                .arguments = arguments,
                .inputs = inputs.data(),
                .step = inputs[numbers_.step()],
                .scalars = scalars.data()});
}

}  // namespace lanewise::runtime
