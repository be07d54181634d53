#pragma once

#include <map>

#include "targets/runtime/memory_checks.h"
#include "targets/runtime/variant_set.h"

namespace lanewise::runtime {

/// What all the variants of a kernel share.
struct KernelHeader {
  std::string target;
  DeviceKind kind = DeviceKind::host;
  Contract contract;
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
  /// The variants that take any call.
  VariantSet& general() { return general_; }

  struct Choice {
    VariantSet& set;
    size_t variant = 0;
  };
  /// What a call with row-major arrays of these sizes runs, if its size class has code of its own.
  std::optional<Choice> specialised_for(const std::vector<int64_t>& sizes);
  std::vector<LaunchResources> resources(const Choice& choice) const;
  /// The classes that have been met, and that have code of their own.
  std::map<CallClass, VariantSet*> specialised();

 private:
  /// A list that only grows at its head.
  struct Class {
    CallClass calls;
    std::unique_ptr<VariantSet> variants;  // null if the general ones serve
    std::unique_ptr<Class> next;
  };

  VariantSet* variants_of(std::span<const int64_t> calls);
  std::optional<Choice> specialised_for(CallArguments strided, const int64_t* inputs);
  Choice choose_variant(CallArguments arguments, const Arrangement& arrangement, const int64_t* inputs);
  void read_strides(CallArguments arguments, int64_t* inputs) const;

  KernelHeader header_;
  InputNumbers numbers_;
  std::optional<Device> device_;
  bool depends_on_sizes_;
  VariantSet general_;
  std::unique_ptr<Class> classes_;
  std::atomic<const Class*> newest_ = nullptr;
};

}  // namespace lanewise::runtime
