#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "targets/runtime/call_class.h"
#include "targets/runtime/driver.h"
#include "targets/runtime/lazy.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {

/// Makes a kernel's variants, fastest first, when they are first needed. One thread at a time calls it.
class VariantSource {
 public:
  virtual ~VariantSource() = default;
  /// For each variant, whether it needs packed arrays.
  [[nodiscard]] virtual std::vector<bool> packed() const = 0;
  virtual Formula condition(size_t variant) = 0;
  /// Called at most once with success for each variant, and after `condition`.
  virtual Variant compile(size_t variant) = 0;

  /// Variants for one class of calls; null if these serve it as well.
  virtual std::unique_ptr<VariantSource> specialise(const CallClass& calls) = 0;
  /// False if `specialise` has no use for the classes of sizes.
  [[nodiscard]] virtual bool depends_on_sizes() const = 0;
  /// Those that `specialise` has ready.
  [[nodiscard]] virtual std::vector<CallClass> stored_classes() const { return {}; }
  /// For each size, its typical value, or -1 if none was given.
  virtual std::vector<int64_t> typical_sizes() { return {}; }

  /// Of the first variant.
  virtual std::string ir_text() = 0;
  /// These two are null where there is no compiler behind the kernel.
  virtual const ir::Program* program(size_t /*variant*/) { return nullptr; }
  virtual const Machine* machine() { return nullptr; }
  /// Says what it had to give up for the variants that it has made.
  virtual void add_findings(Report& /*report*/) {}
};

/// The variants of one source, and their code on each device. Any thread may use it.
class VariantSet {
 public:
  explicit VariantSet(std::unique_ptr<VariantSource> source);

  /// The first that accepts a call.
  std::optional<size_t> find(bool packed, const int64_t* inputs);
  [[nodiscard]] size_t size() const { return slots_.size(); }
  const Variant& variant(size_t n);
  const Module& module(size_t n, Driver& driver, void* stream);

  /// Runs `use` on the source, which may run the compiler.
  template <class Use>
  auto with_source(const Use& use) {
    const ir::CriticalLock lock(mutex_);
    return ir::with_large_stack([&] { return use(*source_); });
  }

 private:
  /// A list that only grows at its head.
  struct Loaded {
    Driver* driver;
    std::unique_ptr<Module> module;
    std::unique_ptr<Loaded> next;
  };
  struct Slot {
    bool packed = true;
    Lazy<Formula> condition;
    Lazy<Variant> variant;
    std::unique_ptr<Loaded> modules;
    std::atomic<const Loaded*> newest = nullptr;
  };

  const Formula& condition(size_t n);

  std::unique_ptr<VariantSource> source_;
  std::vector<Slot> slots_;
  std::mutex mutex_;
};

}  // namespace lanewise::runtime
