#include "targets/tune/records.h"

#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ir/support/critical_section.h"
#include "ir/support/error.h"
#include "ir/support/files.h"
#include "ir/support/large_stack.h"
#include "targets/tune/earlier_fingerprints.h"
#include "targets/tune/fingerprint.h"

namespace lanewise::targets {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::string_view format_name = "lanewise record";
constexpr int format_version = 1;
constexpr std::string_view line_start = R"({"format":"lanewise record")";
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr size_t longest_line = 16 << 20;
constexpr int deepest = 10;

Error failure(std::string_view action, const fs::path& path, std::string_view problem) {
  return Error(fmt::format("cannot {} the records in '{}': {}", action, path.string(), problem));
}

Error system_failure(std::string_view action, const fs::path& path) {
  return failure(action, path, ir::last_system_error());
}

void require_regular(std::string_view action, const fs::path& path) {
  if (ir::is_special_file(path)) throw failure(action, path, "it is not a regular file");
}

ir::File open_to_append(const fs::path& path) {
  require_regular("write", path);
  ir::File file(std::fopen(path.c_str(), "a+be"));
  if (!file) throw system_failure("write", path);
  return file;
}

/// Of a line that does not parse, and has no error before its end. A writer that dies leaves the start of a
/// record. A line that ends as a record does was whole, and has lost a quote or a brace since.
bool is_torn(std::string_view text, bool ends_in_newline) {
  // The last field is the version of the trace.
  if (text.ends_with(":1}}") || (ends_in_newline && text.ends_with(R"("version":1})"))) return false;
  return text.starts_with(line_start) || line_start.starts_with(text);
}

/// Nothing for a line that is blank or torn.
std::optional<Json> parse_json(std::string_view line, bool has_newline) {
  if (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
  if (line.ends_with('\r')) line.remove_suffix(1);
  // A power cut may leave zero bytes after a torn line.
  const std::string_view text = line.substr(0, line.find_last_not_of(std::string_view(" \t\r\0", 4)) + 1);
  if (text.find('\0') != std::string_view::npos)
    throw Error("has zero bytes, as UTF-16 does; save the file as UTF-8");
  const auto limit_depth = [](int depth, auto /*event*/, const auto& /*value*/) {
    return depth <= deepest ? true : throw Error("is nested more deeply than any record");
  };
  try {
    return Json::parse(text, limit_depth, true, true);
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size() && is_torn(text, has_newline && text == line)) return std::nullopt;
    throw Error(fmt::format(
        "is not a Lanewise record, which is one line of JSON in UTF-8; it goes wrong at column {}",
        std::min(error.byte, text.size())));
  }
}

Record to_record(const Json& json) {
  if (!json.is_object() || json.value("format", Json()) != format_name)
    throw Error("is not a Lanewise record, which is one line of JSON in UTF-8");
  if (const double version = json.at("version"); version > format_version) {
    throw Error(fmt::format("has format {}, and this Lanewise reads up to {}; upgrade Lanewise", version,
                            format_version));
  }
  Record record = {json.at("kernel"),  json.at("computes"), json.at("sizes"),
                   json.at("target"),  json.at("device"),   json.at("run"),
                   json.at("seconds"), json.at("settings"), json.at("trace").dump()};
  if (record.seconds < 0 || std::ranges::any_of(record.sizes, [](int64_t size) { return size < 1; }))
    throw Error("is damaged: its time or a size is not positive");
  return record;
}

void for_each_record(const fs::path& path, const std::function<void(Record)>& visit) {
  require_regular("read", path);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw system_failure("read", path);
  const auto line = std::make_unique_for_overwrite<char[]>(longest_line);  // NOLINT(*-c-arrays)
  size_t number = 1;
  for (; file.getline(line.get(), longest_line); ++number) {
    try {
      const auto length = static_cast<size_t>(file.gcount()) - (file.eof() ? 0 : 1);
      if (const auto json = parse_json({line.get(), length}, !file.eof())) visit(to_record(*json));
    } catch (const Error& error) {
      throw failure("read", path, fmt::format("line {} {}", number, error.what()));
    } catch (const Json::exception& error) {
      throw failure("read", path, fmt::format("line {} is damaged ({})", number, error.what()));
    }
  }
  if (!file.eof()) throw failure("read", path, fmt::format("line {} is longer than any record", number));
}

double distance(const std::vector<int64_t>& sizes, const std::vector<int64_t>& wanted) {
  double total = 0;
  for (size_t n = 0; n < sizes.size(); ++n)
    total += std::abs(std::log(static_cast<double>(sizes[n]) / static_cast<double>(wanted[n])));
  return total;
}

}  // namespace

std::string device_name(const Target& target) {
  if (devices(target.kind).empty()) return "";
  return info_of(target.device ? *target.device : current_device(target.kind)).name;
}

void touch_records(const fs::path& path) { open_to_append(path); }

void append_record(const fs::path& path, const Record& record) {
  const Json json = {{"format", format_name},
                     {"version", format_version},
                     {"kernel", record.kernel},
                     {"computes", record.computes},
                     {"sizes", record.sizes},
                     {"target", record.target},
                     {"device", record.device},
                     {"run", record.run},
                     {"seconds", record.seconds},
                     {"settings", record.settings},
                     {"trace", Json::parse(record.trace)}};
  std::string line = json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  const ir::CriticalSection section;  // a child would keep the lock, and write the buffer again
  const ir::File file = open_to_append(path);
  flock(fileno(file.get()), LOCK_EX);  // where a file system has no locks, appending is all there is
  // The space tells a line that was torn before its last brace from one that has lost it.
  if (std::fseek(file.get(), -1, SEEK_END) == 0 && std::fgetc(file.get()) != '\n') line.insert(0, " \n");
  if (std::fseek(file.get(), 0, SEEK_END) != 0 ||
      std::fwrite(line.data(), 1, line.size(), file.get()) != line.size() || std::fflush(file.get()) != 0) {
    throw system_failure("write", path);
  }
}

std::vector<Record> find_records(const fs::path& path, const Schedule& schedule, const Target& target,
                                 const std::vector<int64_t>& sizes) {
  std::vector<std::string> computes = ir::with_large_stack([&] { return earlier_fingerprints(schedule); });
  computes.push_back(ir::with_large_stack([&] { return fingerprint(schedule); }));
  const std::string device = device_name(target);
  std::map<std::string, Record> by_run;
  for_each_record(path, [&](Record record) {
    if (std::ranges::count(computes, record.computes) == 0 || record.target != target.name ||
        record.sizes.size() != sizes.size())
      return;
    Record& latest = by_run[record.run];
    latest = std::move(record);
  });
  std::vector<Record> records;
  for (auto& [run, record] : by_run) records.push_back(std::move(record));
  std::ranges::sort(records, {}, [&](const Record& record) {
    return std::tuple(record.device != device, distance(record.sizes, sizes), record.seconds);
  });
  return records;
}

}  // namespace lanewise::targets
