#pragma once

#include <string>

#include "codegen/report/report.h"

// SVG elements. They hold numbers and fixed words only, so nothing in them needs escaping.
namespace lanewise::codegen::report {

/// The worst request of a shared access: a column for each bank, and a row for each pass through them.
std::string bank_picture(const AccessReport& access, const Machine& machine);
/// The worst request of a global access: a row for each cache line, with the bytes fetched and used.
std::string line_picture(const AccessReport& access, const Machine& machine);
/// The machine must have rates.
std::string roofline_picture(const Usage& usage, const Machine& machine);

}  // namespace lanewise::codegen::report
