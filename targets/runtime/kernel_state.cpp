#include "targets/runtime/kernel_state.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/scalar.h"
#include "targets/runtime/launcher.h"
#include "targets/runtime/memory_checks.h"
#include "targets/runtime/scratch.h"
#include "targets/runtime/staging.h"

namespace lanewise::runtime {

KernelState::KernelState(KernelHeader header, std::optional<Device> device,
                         std::unique_ptr<VariantSource> source)
    : header_(std::move(header)),
      numbers_(header_.contract),
      device_(device),
      depends_on_sizes_(!header_.contract.sizes.empty() && source->depends_on_sizes()),
      general_(std::move(source)) {
  general_.variant(0);
  for (const CallClass& calls : general_.with_source([](auto& own) { return own.stored_classes(); }))
    variants_of(calls);
}

VariantSet* KernelState::variants_of(std::span<const int64_t> calls) {
  const auto find = [&] {
    const Class* known = newest_.load(std::memory_order_acquire);
    while (known != nullptr && !std::ranges::equal(known->calls, calls)) known = known->next.get();
    return known;
  };
  if (const Class* known = find()) return known->variants.get();
  return general_.with_source([&](VariantSource& general) {
    if (const Class* known = find()) return known->variants.get();
    const CallClass key(calls.begin(), calls.end());
    std::unique_ptr<VariantSource> source = general.specialise(key);
    auto variants = source ? std::make_unique<VariantSet>(std::move(source)) : nullptr;
    classes_ = std::make_unique<Class>(Class{key, std::move(variants), std::move(classes_)});
    newest_.store(classes_.get(), std::memory_order_release);
    return classes_->variants.get();
  });
}

std::optional<KernelState::Choice> KernelState::specialised_for(CallArguments strided,
                                                                const int64_t* inputs) {
  if (!depends_on_sizes_ && strided.empty()) return std::nullopt;
  const size_t sizes = header_.contract.sizes.size();
  const Scratch<int64_t> calls(sizes + strided.size());
  for (size_t n = 0; n < sizes; ++n) {
    calls[n] = depends_on_sizes_ ? class_of_size(inputs[n]) : 0;
    if (depends_on_sizes_ && calls[n] == 0) return std::nullopt;
  }
  for (size_t n = 0; n < strided.size(); ++n) {
    calls[sizes + n] = class_of_layout(strided[n].array());
    if (calls[sizes + n] < 0) return std::nullopt;
  }
  VariantSet* set = variants_of({calls.data(), sizes + strided.size()});
  const std::optional<size_t> found = set != nullptr ? set->find(true, inputs) : std::nullopt;
  return found ? std::optional(Choice{*set, *found}) : std::nullopt;
}

std::optional<KernelState::Choice> KernelState::specialised_for(const std::vector<int64_t>& sizes) {
  std::vector<int64_t> inputs = sizes;
  inputs.resize(numbers_.count());
  return specialised_for({}, inputs.data());
}

std::map<CallClass, VariantSet*> KernelState::specialised() {
  std::map<CallClass, VariantSet*> sets;
  for (const Class* known = newest_.load(std::memory_order_acquire); known != nullptr;
       known = known->next.get()) {
    if (known->variants) sets[known->calls] = known->variants.get();
  }
  return sets;
}

KernelState::Choice KernelState::choose_variant(CallArguments arguments, const Arrangement& arrangement,
                                                const int64_t* inputs) {
  if (arrangement.aligned) {
    if (const std::optional<Choice> own =
            specialised_for(arrangement.packed ? CallArguments{} : arguments, inputs))
      return *own;
  }
  if (const std::optional<size_t> found = general_.find(arrangement.packed, inputs))
    return {general_, *found};
  throw CallError(fmt::format("kernel '{}': none of its variants takes arrays of these sizes and strides",
                              header_.contract.name));
}

std::vector<LaunchResources> KernelState::resources(const Choice& choice) const {
  const Variant& variant = choice.set.variant(choice.variant);
  std::vector<LaunchResources> all;
  for (size_t n = 0; n < variant.launches.size(); ++n) {
    const targets::CompiledLaunch& compiled = variant.compiled.launches[n];
    all.push_back({variant.launches[n].name, compiled.registers, compiled.spill_bytes});
  }
  if (header_.kind != DeviceKind::cuda) return all;
  for (const DeviceInfo& info : devices(DeviceKind::cuda)) {
    if (header_.target != "cuda:" + info.architecture) continue;
    const Module& module = choice.set.module(choice.variant, driver_for(info.device), nullptr);
    for (size_t n = 0; n < all.size(); ++n) module.describe(n, all[n]);
    break;
  }
  return all;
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
  const auto [set, chosen] = choose_variant(arguments, arrangement, inputs.data());
  if (arrangement.has_write_only) [[unlikely]]
    check_readable(contract, arguments, driver, set.variant(chosen));
  const Variant& variant = set.variant(chosen);
  const Module* loaded = nullptr;
  try {
    loaded = &set.module(chosen, driver, stream.handle());
  } catch (const CallError& error) {
    throw CallError(
        fmt::format("kernel '{}', built for '{}': {}", contract.name, header_.target, error.what()));
  }
  if (!launch) return;
  run_launches({.contract = contract,
                .variant = variant,
                .module = *loaded,
                .driver = driver,
                .stream = stream.handle(),
                .arguments = arguments,
                .inputs = inputs.data(),
                .step = inputs[numbers_.step()],
                .scalars = scalars.data()});
}

}  // namespace lanewise::runtime
