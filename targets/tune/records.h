#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dsl/recipes/knobs.h"
#include "targets/build/target.h"

// The file in which tuning is remembered: a line of JSON for each record. docs/tuning.md has the format.
namespace lanewise::targets {

struct Record {
  std::string kernel;    // its name, for people
  std::string computes;  // their fingerprint
  std::vector<int64_t> sizes;
  std::string target;
  std::string device;  // its name; empty if it was elsewhere
  std::string run;     // of the records that share it, the last one counts
  double seconds = 0;
  Settings settings;
  std::string trace;  // in JSON
};

/// The name of the device that `target` runs on here, or else "".
std::string device_name(const Target& target);

/// Makes the file if it is missing. Throws Error if it cannot be written.
void touch_records(const std::filesystem::path& path);
/// Safe against other writers, and after a writer that died within a line.
void append_record(const std::filesystem::path& path, const Record& record);

/// The records for the computes of `schedule` on `target`, best first: from the same kind of device, at the
/// nearest sizes, and the fastest. Throws Error for a file that is missing, foreign or newer.
std::vector<Record> find_records(const std::filesystem::path& path, const Schedule& schedule,
                                 const Target& target, const std::vector<int64_t>& sizes);

}  // namespace lanewise::targets
