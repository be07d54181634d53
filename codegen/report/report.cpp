#include "codegen/report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "codegen/report/findings.h"
#include "ir/resources.h"
#include "ir/support/error.h"
#include "ir/support/limits.h"
#include "ir/support/wide_block.h"

namespace lanewise::codegen {
namespace {

using namespace report;

HostValues choose_sizes(const ir::Program& program, const std::map<std::string, int64_t>& given,
                        std::map<std::string, int64_t>& chosen) {
  constexpr int64_t usual_size = 1024;
  HostValues values;
  for (const ir::Expr& size : program.signature.sizes) {
    const auto found = given.find(size->var->name);
    const int64_t value = found != given.end() ? found->second : usual_size;
    if (value < 0 || value > ir::limits::extent) {
      throw Error(fmt::format("report: the size {} must be from 0 to 2^48, not {}", size->var->name, value));
    }
    chosen[size->var->name] = values[size] = value;
  }
  for (const auto& [name, value] : given) {
    if (!chosen.contains(name))
      throw Error(fmt::format("report: {} has no size named '{}'", program.signature.name, name));
  }
  for (size_t n = 0; n < program.bindings.size(); ++n) {
    const ir::Exprs& strides = program.bindings[n].strides;
    const std::span shape = program.signature.arguments[n].shape;
    for (size_t d = 0; d < strides.size(); ++d)
      values[strides[d]] = host_value(ir::product(shape.subspan(d + 1)), values);
  }
  return values;
}

void find_occupancy(LaunchReport& launch, const Machine& machine) {
  const auto [blocks, limit] =
      ir::occupancy_of({launch.threads, launch.registers, launch.shared_bytes}, machine);
  launch.resident_blocks = static_cast<int>(blocks);
  launch.occupancy_limit = limit;
  launch.occupancy = static_cast<double>(blocks * ir::waves_in_block(machine, launch.threads)) /
                     static_cast<double>(ir::wave_slots(machine));
}

/// What one wave can keep in the first-level cache. NVIDIA's is what shared memory leaves of one store.
int64_t cache_share(const LaunchReport& launch, const Machine& machine) {
  constexpr int64_t least_cache = 32768;
  const auto launched = static_cast<int64_t>(std::min(launch.blocks / machine.processors + 1, 1e6));
  const int64_t blocks = std::max<int64_t>(std::min<int64_t>(launch.resident_blocks, launched), 1);
  const int64_t spare =
      machine.spare_shared_is_cache ? machine.shared_per_processor - blocks * launch.shared_bytes : 0;
  // Waves drift apart, so each can count on the sectors of its last few requests.
  const int64_t last_requests = int64_t{2} * machine.wave_size * machine.sector_bytes;
  return std::max((least_cache + spare) / (blocks * ir::waves_in_block(machine, launch.threads)),
                  last_requests);
}

void note_narrowing(SampledAccess& access, const ir::Launch& launch) {
  for (const ir::Narrowing& narrowing : launch.narrowings) {
    // A pass may have replaced the buffer since.
    if (narrowing.buffer->name == access.buffer && narrowing.buffer->space == access.space &&
        narrowing.is_store == access.is_store && narrowing.got_bytes == access.width_bytes) {
      access.asked_bytes = narrowing.asked_bytes;
      access.narrowed = narrowing.reason;
      return;
    }
  }
  access.asked_bytes = access.width_bytes;
}

void add_traffic(LaunchReport& launch, std::span<const SampledAccess> accesses, const HostValues& values) {
  std::map<std::pair<uint64_t, bool>, std::pair<double, double>> used_and_size;
  for (const SampledAccess& access : accesses) {
    if (access.space != Space::global) continue;
    launch.fetched_bytes += access.fetched_bytes;
    auto& [used, size] = used_and_size[{access.source->serial, access.is_store}];
    used += access.used_bytes;
    size = static_cast<double>(host_value(access.source->shape[0], values)) * size_of(access.source->dtype);
  }
  for (const auto& [buffer, bytes] : used_and_size) launch.bytes += std::min(bytes.first, bytes.second);
}

double peak_flops_for(const Sample& seen, const Machine& machine) {
  if (machine.flops == 0 || (seen.matrix_work == 0 && seen.f64_operations == 0)) return machine.flops;
  // Each kind of unit works beside the others.
  const auto seconds = [](double work, double rate) { return rate > 0 ? work / rate : 0; };
  return (seen.operations + seen.matrix_operations) /
         std::max({seconds(seen.operations, machine.flops), seconds(seen.f64_operations, machine.f64_flops),
                   seconds(seen.matrix_work, machine.matrix_flops)});
}

/// The machine code does not say how often its loop runs, so that follows from the requests to global memory.
double issue_slots(const InstructionCounts& once, const LaunchReport& launch,
                   std::span<const SampledAccess> accesses, const Machine& machine) {
  const double waves = launch.blocks * static_cast<double>(ir::waves_in_block(machine, launch.threads));
  double requests = 0;
  for (const SampledAccess& access : accesses)
    requests += access.space == Space::global ? access.requests : 0;
  const InstructionCounts loop = launch.main_loop.value_or(InstructionCounts{});
  const double trips = loop.global > 0 ? std::max(requests - waves * once.global, 0.0) / loop.global : waves;
  return waves * once.issue_slots + trips * loop.issue_slots;
}

int64_t peak_workspace(const ir::Program& program, const HostValues& values) {
  auto lifetimes = ir::lifetimes_in(program);
  std::vector<double> changes(program.launches.size() + 1);
  for (const ir::Buffer& buffer : program.workspace) {
    if (!lifetimes.contains(buffer)) continue;
    const double bytes = static_cast<double>(host_value(buffer->shape[0], values)) * size_of(buffer->dtype);
    changes[lifetimes[buffer].first] += bytes;
    changes[lifetimes[buffer].second + 1] -= bytes;
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return static_cast<int64_t>(std::clamp(std::ranges::max(changes), 0.0, 0x1p62));
}

/// A sample of the blocks of a joined launch would miss its small parts.
Sample sample_parts(const ir::Launch& launch, const Machine& machine, const HostValues& values,
                    int64_t cache) {
  if (launch.parts.empty()) return sample(launch, machine, values, cache);
  Sample all;
  for (ir::Launch part : launch.parts) {
    part.name = launch.name;
    Sample own = sample(part, machine, values, cache);
    all.operations += own.operations;
    all.f64_operations += own.f64_operations;
    std::ranges::move(own.accesses, std::back_inserter(all.accesses));
  }
  return all;
}

void add_launch(Report& report, const ir::Launch& launch, const MachineCode& code, const HostValues& values) {
  const Machine& machine = report.machine;
  const int cluster = ir::wide_block::blocks_for(launch.block[0]);
  LaunchReport& usage =
      report.launches.emplace_back(LaunchReport{{code.registers, code.spill_bytes, ir::shared_bytes(launch)},
                                                launch.name,
                                                launch.threads() / cluster,
                                                static_cast<double>(cluster)});
  for (const ir::Expr& extent : launch.grid)
    usage.blocks *= static_cast<double>(std::max<int64_t>(host_value(extent, values), 0));
  find_occupancy(usage, machine);

  Sample seen = sample_parts(launch, machine, values, cache_share(usage, machine));
  usage.operations = seen.operations + seen.matrix_operations;
  usage.matrix_operations = seen.matrix_operations;
  usage.peak_flops = peak_flops_for(seen, machine);
  usage.barriers_per_trip = seen.barriers_per_trip;
  add_traffic(usage, seen.accesses, values);
  usage.main_loop = code.main_loop;
  if (code.outside_loops) usage.issue_slots = issue_slots(*code.outside_loops, usage, seen.accesses, machine);
  usage.issue_slots /= static_cast<double>(std::max<size_t>(launch.parts.size(), 1));
  const Floors floors = floors_of(usage, machine);
  // Arithmetic takes issue slots too, so they are to blame only where they far outnumber it.
  usage.bound = floors.issue > std::max(1.5 * floors.compute, floors.memory) ? "issue"
                : floors.compute > floors.memory                             ? "compute"
                                                                             : "memory";
  if (machine.flops > 0) usage.roofline_seconds = floors.seconds();

  for (SampledAccess& access : seen.accesses) {
    note_narrowing(access, launch);
    report.accesses.push_back(static_cast<const AccessReport&>(access));
  }
  const size_t earlier = report.recomputations.size();
  for (const auto& [tensor, evaluated, needed] : launch.recomputations) {
    const auto count = [&](const ir::Expr& e) { return static_cast<double>(host_value(e, values)); };
    if (count(evaluated) > count(needed))
      report.recomputations.push_back({tensor, count(evaluated), count(needed)});
  }
  std::ranges::move(findings_of({launch, machine, values, usage, seen.accesses,
                                 std::span(report.recomputations).subspan(earlier)}),
                    std::back_inserter(report.findings));
}

void add_up(Report& report) {
  double seconds = 0, slowest = -1;
  for (const LaunchReport& launch : report.launches) {
    report.registers = std::max(report.registers, launch.registers);
    report.spill_bytes = std::max(report.spill_bytes, launch.spill_bytes);
    report.shared_bytes = std::max(report.shared_bytes, launch.shared_bytes);
    report.barriers_per_trip = std::max(report.barriers_per_trip, launch.barriers_per_trip);
    if (launch.occupancy <= report.occupancy) {
      report.occupancy = launch.occupancy;
      report.occupancy_limit = launch.occupancy_limit;
    }
    report.operations += launch.operations;
    report.matrix_operations += launch.matrix_operations;
    report.peak_flops = std::max(report.peak_flops, launch.peak_flops);
    report.bytes += launch.bytes;
    report.issue_slots += launch.issue_slots;
    report.fetched_bytes += launch.fetched_bytes;
    const double least = floors_of(launch, report.machine).seconds();
    if (least > slowest) report.bound = launch.bound;
    slowest = std::max(slowest, least);
    seconds += least;
  }
  if (report.machine.flops > 0) report.roofline_seconds = seconds;
  for (Finding& finding : report.findings) finding.severity /= seconds;
  std::ranges::sort(report.findings, std::greater{}, &Finding::severity);
}

/// It comes first, since it puts all the others in doubt.
Finding other_variant(const Report& report) {
  return {
      .kind = "other variant",
      .launch = report.launches[0].name,
      .problem = "The figures are those of the fastest variant, which a call with these sizes does not run.",
      .advice =
          "It takes arrays that are not empty, with rows of a multiple of 16 bytes and indices of 32 bits.",
      .severity = report.findings.empty() ? 1 : std::max(report.findings[0].severity, 1.0)};
}

}  // namespace

Report make_report(const ir::Program& program, const Machine& machine, std::span<const MachineCode> code,
                   const std::map<std::string, int64_t>& sizes) {
  Report report = {{}, program.signature.name, machine};
  const HostValues values = choose_sizes(program, sizes, report.sizes);
  for (size_t n = 0; n < program.launches.size(); ++n) {
    add_launch(report, program.launches[n], code.empty() ? MachineCode{} : code[n], values);
  }
  add_up(report);
  report.workspace_bytes = peak_workspace(program, values);
  if (!report.launches.empty() && host_value(program.condition, values) == 0) {
    report.findings.insert(report.findings.begin(), other_variant(report));
  }
  return report;
}

}  // namespace lanewise::codegen
