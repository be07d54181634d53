#include <fmt/format.h>

#include "codegen/report/format.h"
#include "codegen/report/pictures.h"

namespace lanewise {
namespace {

using namespace codegen::report;

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string table(const std::vector<Row>& rows, bool has_headings) {
  std::string html = R"(<table style="border-collapse:collapse;margin:0.6em 0">)";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const std::string& entry : row) {
      const bool is_heading = has_headings ? &row == rows.data() : &entry == row.data();
      html += fmt::format(R"(<{0} style="text-align:left;padding:2px 1.2em 2px 0">{1}</{0}>)",
                          is_heading ? "th" : "td", escaped(entry));
    }
    html += "</tr>";
  }
  return html + "</table>";
}

std::string figure(bool is_open, const std::string& caption, const std::string& picture) {
  return fmt::format(
      R"(<details{}><summary>{}</summary><div style="overflow-x:auto;margin:0.4em 0">{}</div></details>)",
      is_open ? " open" : "", escaped(caption), picture);
}

std::string access_figure(const AccessReport& access, const Report& report) {
  const bool is_global = access.space == Space::global;
  const bool is_poor =
      is_global ? access.efficiency < 0.75 && access.sectors_per_request > 2 : access.bank_ways > 1;
  const std::string caption = fmt::format(
      "{} {} {}, {} B wide: lanes in {}", is_global ? "Global" : "Shared",
      access.is_store ? "stores to" : "loads of", access.buffer, access.width_bytes,
      is_global ? fmt::format("cache lines, {} of the fetched bytes used", percent(access.efficiency))
                : fmt::format("banks, {}-way", access.bank_ways));
  return figure(is_poor, caption,
                is_global ? line_picture(access, report.machine) : bank_picture(access, report.machine));
}

}  // namespace

std::string Report::html() const {
  // The classes keep notebooks from typesetting a name with dollar signs in it.
  std::string page = fmt::format(R"(<div class="lanewise-report tex2jax_ignore mathjax_ignore"><h3>{}</h3>)",
                                 escaped(title(*this)));
  page += findings.empty() ? "<p>No findings.</p>" : "<ol>";
  for (const Finding& finding : findings) {
    page += fmt::format("<li><b>{}{}:</b> {}<br><i>{}</i></li>", finding.kind,
                        launches.size() > 1 ? " in " + escaped(finding.launch) : "", escaped(finding.problem),
                        escaped(finding.advice));
  }
  if (!findings.empty()) page += "</ol>";
  for (const LaunchReport& launch : launches) {
    page += fmt::format("<h4>Launch {}</h4>{}{}", escaped(launch.name),
                        table(summary_table(*this, launch), false), table(access_table(*this, launch), true));
    for (const AccessReport& access : accesses) {
      if (access.launch == launch.name && access.space != Space::local && !access.is_gather)
        page += access_figure(access, *this);
    }
    if (launch.roofline_seconds) page += figure(true, "Roofline", roofline_picture(launch, machine));
  }
  for (const std::string& note : notes(*this)) page += fmt::format("<p>{}</p>", escaped(note));
  return page + "</div>";
}

}  // namespace lanewise
