#pragma once

#include <list>
#include <span>
#include <unordered_map>

#include "codegen/report/sampler.h"

namespace lanewise::codegen::report {

/// One wave's share of the first-level cache, which drops the sector that was used longest ago.
class WaveCache {
 public:
  enum class Outcome : uint8_t { hit, first_fetch, refetch };

  explicit WaveCache(size_t sectors) : capacity_(sectors) {}
  Outcome touch(uint64_t sector);

 private:
  size_t capacity_;
  std::list<uint64_t> held_;                                          // newest first
  std::unordered_map<uint64_t, std::list<uint64_t>::iterator> seen_;  // held_.end() once dropped
};

/// Adds up the requests of one access.
class RequestTally {
 public:
  explicit RequestTally(SampledAccess access) : sums_(std::move(access)) {}

  /// `weight` is the number of requests that this one stands for.
  void add(std::span<const std::optional<int64_t>> addresses, double weight, const Machine& machine,
           WaveCache& cache);
  void mark_as_gather() { sums_.is_gather = true; }

  /// Joins the accesses that AccessReport counts as one, and drops those that never ran.
  static std::vector<SampledAccess> summarise(std::span<const RequestTally> tallies, const Machine& machine);

 private:
  [[nodiscard]] double efficiency(const Machine& machine) const;
  void absorb(const RequestTally& other);

  SampledAccess sums_;
  double sectors_ = 0, lines_ = 0, conflicts_ = 0;
  double worst_ = -1;  // the cost of the request in sums_.lanes
};

}  // namespace lanewise::codegen::report
