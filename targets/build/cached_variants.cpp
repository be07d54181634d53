#include "targets/build/cached_variants.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "targets/runtime/digest.h"

namespace lanewise::targets {
namespace {

using runtime::CacheEntry;
using runtime::VariantSource;

class CachedVariants : public VariantSource {
 public:
  CachedVariants(DiskCache cache, std::string key, MakeVariants make)
      : cache_(std::move(cache)), key_(std::move(key)), make_(std::move(make)) {}

  /// Null if there are no such variants. `make_now` is a quicker way to the same source, for use at once.
  static std::unique_ptr<VariantSource> open(std::unique_ptr<CachedVariants> own,
                                             const MakeVariants& make_now) {
    if (const CacheEntry* first = own->entry(0)) {
      own->packed_ = first->packed;
      own->depends_on_sizes_ = first->depends_on_sizes;
    } else if (own->source_ = make_now(); own->source_) {
      own->packed_ = own->source_->packed();
      own->depends_on_sizes_ = own->source_->depends_on_sizes();
    } else {
      own->cache_.store(own->key_of(0), {});
    }
    return own->packed_.empty() ? nullptr : std::move(own);
  }

  [[nodiscard]] std::vector<bool> packed() const override { return packed_; }
  [[nodiscard]] bool depends_on_sizes() const override { return depends_on_sizes_; }

  runtime::Formula condition(size_t variant) override {
    const CacheEntry* stored = entry(variant);
    return stored != nullptr ? stored->variant.condition : source().condition(variant);
  }

  runtime::Variant compile(size_t variant) override {
    if (CacheEntry* stored = entry(variant)) return std::move(stored->variant);
    CacheEntry made = {packed_, depends_on_sizes_, source().compile(variant)};
    cache_.store(key_of(variant), made);
    return std::move(made.variant);
  }

  std::unique_ptr<VariantSource> specialise(const runtime::CallClass& calls) override {
    // Later on, the class is used under a lock of its own, so it cannot share this object's source.
    const MakeVariants make = [make = make_, calls] { return make()->specialise(calls); };
    return open(
        std::make_unique<CachedVariants>(cache_, fmt::format("{} for {}", key_, fmt::join(calls, ",")), make),
        [&] { return source().specialise(calls); });
  }

  std::vector<int64_t> typical_sizes() override { return source().typical_sizes(); }
  std::string ir_text() override { return source().ir_text(); }
  const ir::Program* program(size_t variant) override { return source().program(variant); }
  const Machine* machine() override { return source().machine(); }
  void add_findings(Report& report) override { source().add_findings(report); }

 private:
  [[nodiscard]] std::string key_of(size_t variant) const {
    return runtime::digest(fmt::format("{} {}", key_, variant));
  }

  CacheEntry* entry(size_t variant) {
    if (!entries_.contains(variant)) entries_[variant] = cache_.find(key_of(variant));
    return entries_[variant] ? &*entries_[variant] : nullptr;
  }

  VariantSource& source() {
    if (!source_) source_ = make_();
    return *source_;
  }

  DiskCache cache_;
  std::string key_;
  MakeVariants make_;
  std::unique_ptr<VariantSource> source_;
  std::vector<bool> packed_;
  bool depends_on_sizes_ = false;
  std::map<size_t, std::optional<CacheEntry>> entries_;
};

}  // namespace

std::unique_ptr<VariantSource> cached_variants(const DiskCache& cache, const std::string& key,
                                               const MakeVariants& make) {
  return CachedVariants::open(std::make_unique<CachedVariants>(cache, key, make), make);
}

}  // namespace lanewise::targets
