#include "codegen/report/requests.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "ir/banks.h"

namespace lanewise::codegen::report {
namespace {

/// Turns sorted addresses into the numbers of the `unit`s that they lie in.
void coarsen(std::vector<int64_t>& addresses, int64_t unit) {
  for (int64_t& address : addresses) address = ir::floor_div(address, unit);
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
}

int busy_phases(const BankModel& model, std::span<const std::optional<int64_t>> addresses,
                const AccessReport& access) {
  std::vector<std::optional<int64_t>> same_address(addresses.begin(), addresses.end());
  for (auto& address : same_address) address = address ? std::optional<int64_t>(0) : std::nullopt;
  return ir::bank_cost(model, same_address, access.width_bytes, access.is_store).cycles;
}

}  // namespace

WaveCache::Outcome WaveCache::touch(uint64_t sector) {
  const auto [entry, is_new] = seen_.try_emplace(sector, held_.end());
  if (entry->second != held_.end()) {
    held_.splice(held_.begin(), held_, entry->second);
    return Outcome::hit;
  }
  entry->second = held_.insert(held_.begin(), sector);
  if (held_.size() > capacity_) {
    seen_[held_.back()] = held_.end();
    held_.pop_back();
  }
  return is_new ? Outcome::first_fetch : Outcome::refetch;
}

void RequestTally::add(std::span<const std::optional<int64_t>> addresses, double weight,
                       const Machine& machine, WaveCache& cache) {
  sums_.requests += weight;
  double cost = 0;
  if (sums_.space == Space::shared && !sums_.is_gather) {
    const ir::BankCost banks =
        ir::bank_cost(machine.bank_model, addresses, sums_.width_bytes, sums_.is_store);
    sums_.bank_ways = std::max(sums_.bank_ways, banks.ways);
    if (banks.ways > 1)
      conflicts_ += weight * (banks.cycles - busy_phases(machine.bank_model, addresses, sums_));
    cost = banks.cycles;
  } else if (sums_.space == Space::global) {
    // An access is aligned to its width, so it lies in one sector.
    std::vector<int64_t> touched;
    for (const auto& address : addresses) {
      if (address) touched.push_back(*address);
    }
    std::ranges::sort(touched);
    coarsen(touched, sums_.width_bytes);
    sums_.used_bytes += weight * static_cast<double>(touched.size()) * sums_.width_bytes;
    coarsen(touched, machine.sector_bytes / sums_.width_bytes);
    cost = static_cast<double>(touched.size());
    sectors_ += weight * cost;
    for (const int64_t sector : touched) {
      constexpr int address_bits = 48;
      const auto outcome = sums_.is_gather ? WaveCache::Outcome::first_fetch
                                           : cache.touch(sector + (sums_.source->serial << address_bits));
      if (outcome != WaveCache::Outcome::hit) sums_.fetched_bytes += weight * machine.sector_bytes;
      if (outcome == WaveCache::Outcome::refetch) sums_.refetched_bytes += weight * machine.sector_bytes;
    }
    coarsen(touched, machine.line_bytes / machine.sector_bytes);
    lines_ += weight * static_cast<double>(touched.size());
  }
  if (cost <= worst_) return;
  worst_ = cost;
  sums_.lanes.assign(addresses.begin(), addresses.end());
}

double RequestTally::efficiency(const Machine& machine) const {
  return sectors_ > 0 ? sums_.used_bytes / (sectors_ * machine.sector_bytes) : 1;
}

void RequestTally::absorb(const RequestTally& other) {
  sums_.requests += other.sums_.requests;
  sums_.used_bytes += other.sums_.used_bytes;
  sums_.fetched_bytes += other.sums_.fetched_bytes;
  sums_.refetched_bytes += other.sums_.refetched_bytes;
  sectors_ += other.sectors_;
  lines_ += other.lines_;
  conflicts_ += other.conflicts_;
  if (other.worst_ <= worst_) return;
  worst_ = other.worst_;
  sums_.lanes = other.sums_.lanes;
}

std::vector<SampledAccess> RequestTally::summarise(std::span<const RequestTally> tallies,
                                                   const Machine& machine) {
  std::vector<RequestTally> groups;
  std::map<std::tuple<uint64_t, bool, bool, bool, int, int, bool>, size_t> group_of;
  for (const RequestTally& tally : tallies) {
    const SampledAccess& access = tally.sums_;
    if (access.requests == 0) continue;
    const auto [entry, is_new] = group_of.try_emplace(
        {access.source->serial, access.is_store, access.is_async, access.is_gather, access.width_bytes,
         access.bank_ways, tally.efficiency(machine) > poor_efficiency},
        groups.size());
    if (is_new) {
      groups.push_back(tally);
    } else {
      groups[entry->second].absorb(tally);
    }
  }
  std::vector<SampledAccess> accesses;
  for (const RequestTally& group : groups) {
    SampledAccess& access = accesses.emplace_back(group.sums_);
    access.efficiency = group.efficiency(machine);
    access.sectors_per_request = group.sectors_ / access.requests;
    access.lines_per_request = group.lines_ / access.requests;
    access.conflicts_per_request = group.conflicts_ / access.requests;
  }
  return accesses;
}

}  // namespace lanewise::codegen::report
