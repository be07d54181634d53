#include <fmt/format.h>

#include <algorithm>
#include <ostream>

#include "codegen/report/format.h"

namespace lanewise {
namespace {

using namespace codegen::report;

/// A name cannot move the cursor, or start a line of its own.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return text;
}

std::string aligned(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t n = 0; n < row.size(); ++n) widths[n] = std::max(widths[n], row[n].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t n = 0; n < row.size(); ++n) text += fmt::format("  {:{}}", printable(row[n]), widths[n]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace

std::string Report::str() const {
  std::string text =
      printable(title(*this)) + (findings.empty() ? "\n\nNo findings.\n" : "\n\nFindings, worst first\n");
  for (size_t n = 0; n < findings.size(); ++n) {
    const Finding& finding = findings[n];
    text += fmt::format("{:3}. {}{}: {}\n     {}\n", n + 1, finding.kind,
                        launches.size() > 1 ? " in " + finding.launch : "", printable(finding.problem),
                        printable(finding.advice));
  }
  for (const LaunchReport& launch : launches) {
    text += fmt::format("\nLaunch {}\n{}\n{}", launch.name, aligned(summary_table(*this, launch)),
                        aligned(access_table(*this, launch)));
  }
  const std::vector<std::string> remarks = notes(*this);
  if (!remarks.empty()) text += "\nNotes\n";
  for (const std::string& remark : remarks) text += fmt::format("  {}\n", printable(remark));
  return text;
}

std::ostream& operator<<(std::ostream& out, const Report& report) { return out << report.str(); }

}  // namespace lanewise
