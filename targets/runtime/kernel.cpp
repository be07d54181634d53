#include "targets/runtime/kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "targets/runtime/container.h"
#include "targets/runtime/kernel_state.h"
#include "targets/runtime/saved.h"

namespace lanewise {
namespace {

template <class Part>
const Part& compiler_part(const Part* part, const std::string& kernel) {
  if (part != nullptr) return *part;
  throw Error(
      fmt::format("kernel '{}' was loaded from a file, which keeps its code but not its program; "
                  "build it again to inspect it",
                  kernel));
}

class SavedVariants : public runtime::VariantSource {
 public:
  explicit SavedVariants(std::vector<runtime::Variant> variants, runtime::SavedClasses classes = {})
      : variants_(std::move(variants)),
        classes_(std::move(classes)),
        ir_text_(variants_[0].compiled.sources["ir"]) {
    variants_[0].compiled.sources.erase("ir");
  }

  [[nodiscard]] std::vector<bool> packed() const override {
    std::vector<bool> flags;
    for (const runtime::Variant& variant : variants_) flags.push_back(variant.packed);
    return flags;
  }
  runtime::Formula condition(size_t variant) override { return variants_[variant].condition; }
  runtime::Variant compile(size_t variant) override { return std::move(variants_[variant]); }
  std::unique_ptr<VariantSource> specialise(const runtime::CallClass& calls) override {
    return classes_.contains(calls) ? std::make_unique<SavedVariants>(std::move(classes_.at(calls)))
                                    : nullptr;
  }
  [[nodiscard]] bool depends_on_sizes() const override {
    return !classes_.empty() && classes_.begin()->first[0] != 0;
  }
  [[nodiscard]] std::vector<runtime::CallClass> stored_classes() const override {
    const auto keys = std::views::keys(classes_);
    return {keys.begin(), keys.end()};
  }
  std::string ir_text() override { return ir_text_; }

 private:
  std::vector<runtime::Variant> variants_;
  runtime::SavedClasses classes_;
  std::string ir_text_;
};

Kernel decode(std::string_view bytes, std::string_view source) {
  runtime::SavedKernel saved = runtime::decode_kernel(bytes, source);
  return Kernel(std::make_shared<runtime::KernelState>(
      std::move(saved.header), std::nullopt,
      std::make_unique<SavedVariants>(std::move(saved.variants), std::move(saved.classes))));
}

}  // namespace

void Kernel::call(CallArguments arguments, const Stream& stream) const { state_->call(arguments, stream); }

void Kernel::prepare(CallArguments arguments, const Stream& stream) const {
  state_->call(arguments, stream, false);
}

std::vector<OutputInfo> Kernel::outputs_for(CallArguments inputs) const {
  return runtime::outputs_for(state_->header().contract, inputs);
}

const std::string& Kernel::name() const { return state_->header().contract.name; }
const std::string& Kernel::target() const { return state_->header().target; }
DeviceKind Kernel::device_kind() const { return state_->header().kind; }
Device Kernel::default_device() const { return state_->default_device(); }
const std::vector<ArgumentInfo>& Kernel::arguments() const { return state_->header().contract.arguments; }
const runtime::Contract& Kernel::contract() const { return state_->header().contract; }
const ir::Program& Kernel::program() const {
  return compiler_part(state_->general().with_source([](auto& source) { return source.program(0); }), name());
}
const Machine& Kernel::machine() const {
  return compiler_part(state_->general().with_source([](auto& source) { return source.machine(); }), name());
}

std::string Kernel::source(std::string_view kind) const {
  if (kind == "ir") return state_->general().with_source([](auto& source) { return source.ir_text(); });
  std::string kinds = "'ir'";
  for (const auto& [held, text] : state_->general().variant(0).compiled.sources) {
    if (held == kind) return text;
    kinds += fmt::format(", '{}'", held);
  }
  throw Error(fmt::format("a kernel for '{}' has no source '{}'; it has {}", target(), kind, kinds));
}

std::vector<LaunchResources> Kernel::resources() const { return state_->resources({state_->general(), 0}); }

std::string Kernel::to_bytes() const {
  runtime::SavedKernel saved{.header = state_->header()};
  runtime::VariantSet& general = state_->general();
  for (size_t n = 0; n < general.size(); ++n) {
    runtime::Variant& variant = saved.variants.emplace_back(general.variant(n));
    if (n > 0) variant.compiled.sources.clear();
  }
  saved.variants[0].compiled.sources["ir"] = source("ir");
  const std::vector<int64_t> typical =
      general.with_source([](auto& source) { return source.typical_sizes(); });
  if (!typical.empty() && std::ranges::min(typical) >= 0) state_->specialised_for(typical);
  for (const auto& [calls, set] : state_->specialised()) {
    for (size_t n = 0; n < set->size(); ++n)
      saved.classes[calls].emplace_back(set->variant(n)).compiled.sources.clear();
  }
  return runtime::encode_kernel(saved);
}

Kernel Kernel::from_bytes(std::string_view bytes) { return decode(bytes, "a kernel from these bytes"); }

void Kernel::save(const std::filesystem::path& path) const {
  runtime::write_container(path, to_bytes(), /*durable=*/true);
}

Kernel load(const std::filesystem::path& path) {
  return decode(runtime::read_container(path), runtime::source_name(path));
}

}  // namespace lanewise
