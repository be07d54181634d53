#include "targets/build/build.h"

#include <fmt/format.h>

#include "codegen/report/report.h"
#include "ir/printer.h"
#include "ir/support/environment.h"
#include "ir/support/large_stack.h"
#include "targets/build/cache_key.h"
#include "targets/build/cached_variants.h"
#include "targets/build/completion.h"
#include "targets/build/contract_of.h"
#include "targets/build/target.h"
#include "targets/build/variant_of.h"
#include "targets/runtime/kernel_state.h"
#include "targets/runtime/parameters.h"

namespace lanewise {
namespace {

class LoweredVariants : public runtime::VariantSource {
 public:
  LoweredVariants(targets::Completion completion, targets::Target target, runtime::Contract contract)
      : completion_(std::move(completion)),
        target_(std::move(target)),
        contract_(std::move(contract)),
        assumptions_(completion_.variants()),
        programs_(assumptions_.size()) {}

  [[nodiscard]] std::vector<bool> packed() const override {
    std::vector<bool> flags;
    for (const ir::Assumptions& assumptions : assumptions_) flags.push_back(assumptions.packed);
    return flags;
  }

  runtime::Formula condition(size_t variant) override {
    return targets::condition_of(lowered(variant), contract_);
  }

  runtime::Variant compile(size_t variant) override {
    const ir::Program& program = lowered(variant);
    runtime::Variant result = targets::variant_of(program, contract_, target_.machine, target_.kind);
    // Later variants also take strides. They are refused only by a call that needs one.
    const Machine& machine = target_.machine;
    if (const auto excess = runtime::excess_parameters(result, machine.max_parameter_bytes, machine.name);
        excess && variant == 0)
      throw BuildError(*excess);
    targets::Target target = target_;
    for (const runtime::Launch& launch : result.launches)
      target.cuda.parameter_bytes = std::max(target.cuda.parameter_bytes, runtime::parameter_bytes(launch));
    result.compiled = targets::compile(program, target);
    return result;
  }

  std::unique_ptr<VariantSource> specialise(const runtime::CallClass& calls) override {
    std::optional<targets::Completion> own = completion_.for_class(calls);
    return own ? std::make_unique<LoweredVariants>(std::move(*own), target_, contract_) : nullptr;
  }

  [[nodiscard]] bool depends_on_sizes() const override {
    return target_.has_size_classes && completion_.depends_on_sizes();
  }

  std::vector<int64_t> typical_sizes() override {
    const ir::Plan& plan = completion_.plan();
    std::vector<int64_t> values;
    for (const ir::Expr& size : plan.signature.sizes)
      values.push_back(plan.typical_sizes.contains(size) ? plan.typical_sizes.at(size) : -1);
    return values;
  }

  std::string ir_text() override { return ir::to_string(lowered(0)); }
  const ir::Program* program(size_t variant) override { return &lowered(variant); }
  const Machine* machine() override { return &target_.machine; }

  void add_findings(Report& report) override {
    std::vector<Finding> findings;
    for (const auto& [stage, reason] : completion_.fallbacks()) {
      findings.push_back(
          {.kind = "plainer schedule",
           .launch = report.launches.empty() ? "" : report.launches.back().name,
           .tensor = stage,
           .problem = fmt::format("The schedule that was first chosen for {} gave way to a plainer one: {}.",
                                  stage, reason),
           .advice = "Give parts of its formula computes of their own, or schedule it by hand.",
           .severity = report.findings.empty() ? 0 : report.findings.back().severity});
    }
    report.findings.insert(report.findings.end(), findings.begin(), findings.end());
  }

 private:
  const ir::Program& lowered(size_t variant) {
    std::optional<ir::Program>& program = programs_[variant];
    if (!program) program = completion_.lower(assumptions_[variant]);
    return *program;
  }

  targets::Completion completion_;
  targets::Target target_;
  runtime::Contract contract_;
  std::vector<ir::Assumptions> assumptions_;
  std::vector<std::optional<ir::Program>> programs_;
};

}  // namespace

Kernel targets::make_kernel(const Schedule& given, const std::optional<Schedule>& chosen,
                            const Target& target, Precision precision) {
  const runtime::KernelHeader header{target.name, target.kind, contract_of(given.plan().signature)};
  const MakeVariants make = [=] {
    return std::make_unique<LoweredVariants>(chosen ? Completion(given, *chosen, target.machine, precision)
                                                    : Completion(given, target.machine, precision),
                                             target, header.contract);
  };
  // An OpenCL machine is described by its device, and its driver has a cache of its own.
  const bool is_cached =
      target.kind != DeviceKind::opencl && ir::environment("LANEWISE_PRINT_PASSES").empty();
  const auto cache = is_cached ? DiskCache::from_environment() : std::nullopt;
  return Kernel(std::make_shared<runtime::KernelState>(
      header, target.device,
      cache ? cached_variants(*cache, cache_key(given, chosen ? &*chosen : nullptr, target, precision), make)
            : make()));
}

Kernel targets::make_kernel(const Schedule& complete, const Target& target) {
  return make_kernel(complete, complete, target, Precision::exact);
}

Kernel build(const Schedule& schedule, std::string_view target, const BuildOptions& options) {
  const targets::Target found = targets::find_target(target);
  return ir::with_large_stack([&] {
    return targets::make_kernel(schedule.expecting(options.sizes), std::nullopt, found, options.precision);
  });
}

Kernel build(const Arguments& arguments, std::string_view target, const BuildOptions& options) {
  return build(Schedule(arguments, {options.in_place}), target, options);
}

Schedule auto_schedule(const Arguments& arguments, std::string_view target, const BuildOptions& options) {
  Knobs defaults;
  return auto_schedule(arguments, target, defaults, options);
}

Schedule auto_schedule(const Arguments& arguments, std::string_view target, Knobs& knobs,
                       const BuildOptions& options) {
  return ir::with_large_stack([&] {
    return targets::apply_recipes_that_fit(Schedule(arguments, {options.in_place}).expecting(options.sizes),
                                           machine_of(target), knobs, options.precision);
  });
}

}  // namespace lanewise
