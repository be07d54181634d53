#include "targets/runtime/variant_set.h"

namespace lanewise::runtime {

VariantSet::VariantSet(std::unique_ptr<VariantSource> source) : source_(std::move(source)) {
  const std::vector<bool> packed = source_->packed();
  slots_ = std::vector<Slot>(packed.size());
  for (size_t n = 0; n < packed.size(); ++n) slots_[n].packed = packed[n];
}

std::optional<size_t> VariantSet::find(bool packed, const int64_t* inputs) {
  for (size_t n = 0; n < slots_.size(); ++n) {
    if ((packed || !slots_[n].packed) && condition(n)(inputs) != 0) return n;
  }
  return std::nullopt;
}

const Formula& VariantSet::condition(size_t n) {
  return slots_[n].condition.get(mutex_, [&] { return source_->condition(n); });
}

const Variant& VariantSet::variant(size_t n) {
  condition(n);
  return slots_[n].variant.get(mutex_, [&] { return source_->compile(n); });
}

const Module& VariantSet::module(size_t n, Driver& driver, void* stream) {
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
  std::unique_ptr<Module> loaded = ir::with_large_stack([&] { return driver.load(compiled, stream); });
  slot.modules = std::make_unique<Loaded>(Loaded{&driver, std::move(loaded), std::move(slot.modules)});
  slot.newest.store(slot.modules.get(), std::memory_order_release);
  return *slot.modules->module;
}

}  // namespace lanewise::runtime
