#include "codegen/report/format.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace lanewise::codegen::report {
namespace {

std::string in_seconds(double seconds) {
  return seconds >= 0.9995      ? fmt::format("{:.3g} s", seconds)
         : seconds >= 0.9995e-3 ? fmt::format("{:.3g} ms", seconds * 1e3)
                                : fmt::format("{:.3g} us", seconds * 1e6);
}

}  // namespace

std::string with_prefix(double number) {
  std::string prefix;
  for (const char larger : std::string_view("kMGTPE")) {
    if (number < 999.5) break;
    number /= 1000;
    prefix = larger;
  }
  return fmt::format("{:.3g} {}", number, prefix);
}

std::string in_bytes(double bytes) { return with_prefix(bytes) + 'B'; }

std::string percent(double share) { return fmt::format("{:.0f}%", share * 100); }

std::string subject(const AccessReport& access) {
  return fmt::format("{} {}", access.is_store ? "Stores to" : "Loads of", access.buffer);
}

std::string title(const Report& report) {
  std::vector<std::string> sizes;
  for (const auto& [name, value] : report.sizes) sizes.push_back(fmt::format("{} = {}", name, value));
  return fmt::format("{} on {}{}{}", report.kernel, report.machine.name, sizes.empty() ? "" : ", with ",
                     fmt::join(sizes, ", "));
}

std::vector<Row> summary_table(const Report& report, const LaunchReport& launch) {
  const std::string spills =
      launch.spill_bytes.value_or(0) > 0 ? fmt::format(", and {} bytes spilled", *launch.spill_bytes) : "";
  std::vector<Row> rows = {
      {"grid", fmt::format("{:.0f} blocks of {} threads", launch.blocks, launch.threads)},
      {"registers",
       launch.registers ? fmt::format("{} for each thread{}", *launch.registers, spills) : "unknown"},
      {"shared memory", fmt::format("{} bytes", launch.shared_bytes)},
      {"occupancy",
       fmt::format("{}{}, limited by {} (blocks on a processor: {})", launch.registers ? "" : "at most ",
                   percent(launch.occupancy), launch.occupancy_limit, launch.resident_blocks)},
      {"barriers", fmt::format("{} in each trip of the main loop", launch.barriers_per_trip)},
      {"work", fmt::format("{}ops on {}; {} pass the first-level cache", with_prefix(launch.operations),
                           in_bytes(launch.bytes), in_bytes(launch.fetched_bytes))},
      {"roofline", launch.roofline_seconds ? fmt::format("{}, bound by {}, at {}flop/s and {}/s",
                                                         in_seconds(*launch.roofline_seconds), launch.bound,
                                                         with_prefix(launch.peak_flops),
                                                         in_bytes(report.machine.bytes_per_second))
                                           : "unknown"}};
  if (launch.matrix_operations > 0) {
    rows.insert(rows.end() - 1,
                Row{"matrix units", fmt::format("do {} of that work",
                                                percent(launch.matrix_operations / launch.operations))});
  }
  if (const auto& loop = launch.main_loop) {
    rows.insert(
        rows.end() - 1,
        Row{"main loop",
            fmt::format("{} instructions: {} matrix, {} shared, {} global, {} accumulator moves", loop->all,
                        loop->matrix, loop->shared, loop->global, loop->accumulator_moves)});
  }
  if (launch.issue_slots > 0) {
    rows.insert(rows.end() - 1,
                Row{"issue",
                    fmt::format("{}slots of the vector units, which take {}", with_prefix(launch.issue_slots),
                                in_seconds(launch.issue_slots / report.machine.issue_slots_per_second))});
  }
  if (launch.barriers_per_trip == 0) std::erase_if(rows, [](const Row& row) { return row[0] == "barriers"; });
  return rows;
}

std::vector<Row> access_table(const Report& report, const LaunchReport& launch) {
  std::vector<Row> rows = {
      {"buffer", "space", "access", "width", "requests", "efficiency", "sectors", "fetched", "banks"}};
  for (const AccessReport& access : report.accesses) {
    if (access.launch != launch.name || access.space == Space::local) continue;
    const bool is_global = access.space == Space::global;
    rows.push_back({access.buffer, std::string(name_of(access.space)),
                    fmt::format("{}{}", access.is_async ? "async " : "",
                                access.is_store    ? "store"
                                : access.is_gather ? "gather"
                                                   : "load"),
                    fmt::format("{} B", access.width_bytes), with_prefix(access.requests),
                    is_global ? percent(access.efficiency) : "",
                    is_global ? fmt::format("{:.3g}", access.sectors_per_request) : "",
                    is_global ? in_bytes(access.fetched_bytes) : "",
                    is_global          ? ""
                    : access.is_gather ? "unknown"
                                       : fmt::format("{}-way", access.bank_ways)});
  }
  return rows;
}

std::vector<std::string> notes(const Report& report) {
  std::vector<std::string> lines;
  if (report.workspace_bytes > 0)
    lines.push_back(
        fmt::format("A call takes {} of workspace.", in_bytes(static_cast<double>(report.workspace_bytes))));
  for (const AccessReport& access : report.accesses) {
    if (access.narrowed.empty()) continue;
    std::string line = fmt::format("{} were narrowed from {} bytes to {}: {}.", subject(access),
                                   access.asked_bytes, access.width_bytes, access.narrowed);
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  for (const auto& [tensor, evaluated, needed] : report.recomputations) {
    lines.push_back(
        fmt::format("{} has {:.0f} elements, and {:.0f} are computed.", tensor, needed, evaluated));
  }
  return lines;
}

}  // namespace lanewise::codegen::report
