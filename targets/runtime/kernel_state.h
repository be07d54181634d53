#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "targets/runtime/driver.h"
#include "targets/runtime/lazy.h"
#include "targets/runtime/variant.h"

namespace lanewise::runtime {

/// What all the variants of a kernel share.
struct KernelHeader {
  std::string target;
  DeviceKind kind = DeviceKind::host;
  Contract contract;
};

/// Makes a kernel's variants, fastest first, when they are first needed. One thread at a time calls it.
class VariantSource {
 public:
  virtual ~VariantSource() = default;
  /// For each variant, whether it needs packed arrays.
  [[nodiscard]] virtual std::vector<bool> packed() const = 0;
  virtual Formula condition(size_t variant) = 0;
  /// Called at most once with success for each variant, and after `condition`.
  virtual Variant compile(size_t variant) = 0;

  /// Of the first variant. The last two are null where there is no compiler behind the kernel.
  virtual std::string ir_text() = 0;
  virtual const ir::Program* program() { return nullptr; }
  virtual const Machine* machine() { return nullptr; }
  /// Says what it had to give up for the variants that it has made.
  virtual void add_findings(Report& /*report*/) {}
};

/// What a Kernel points to.
class KernelState {
 public:
  /// `device` is where calls with host arrays run; if open, on the current device. Compiles the first
  /// variant.
  KernelState(KernelHeader header, std::optional<Device> device, std::unique_ptr<VariantSource> source);

  void call(CallArguments arguments, const Stream& stream, bool launch = true);

  [[nodiscard]] const KernelHeader& header() const { return header_; }
  [[nodiscard]] Device default_device() const { return device_ ? *device_ : current_device(header_.kind); }
  [[nodiscard]] size_t variant_count() const { return slots_.size(); }
  const Variant& variant(size_t n);
  const Module& module(size_t n, Driver& driver, void* stream);

  std::string ir_text();
  void add_findings(Report& report);
  [[nodiscard]] const ir::Program* program() const { return program_; }
  [[nodiscard]] const Machine* machine() const { return machine_; }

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
  size_t choose_variant(bool packed, const int64_t* inputs);
  void read_strides(CallArguments arguments, int64_t* inputs) const;

  KernelHeader header_;
  InputNumbers numbers_;
  std::optional<Device> device_;
  std::unique_ptr<VariantSource> source_;
  const ir::Program* program_ = nullptr;
  const Machine* machine_ = nullptr;
  std::vector<Slot> slots_;
  std::mutex mutex_;
};

}  // namespace lanewise::runtime
