#pragma once

#include <string>
#include <vector>

#include "codegen/report/report.h"

// The words and tables that the text and the page share.
namespace lanewise::codegen::report {

/// "1.5 MB"
std::string in_bytes(double bytes);
/// "137 G"
std::string with_prefix(double number);
std::string percent(double share);
/// "Loads of A_shared"
std::string subject(const AccessReport& access);
/// "C on sm_90, with n = 1024"
std::string title(const Report& report);

using Row = std::vector<std::string>;
/// A label and a value in each row.
std::vector<Row> summary_table(const Report& report, const LaunchReport& launch);
/// The first row has the headings.
std::vector<Row> access_table(const Report& report, const LaunchReport& launch);
/// Narrowings and recomputations, in a sentence each.
std::vector<std::string> notes(const Report& report);

}  // namespace lanewise::codegen::report
