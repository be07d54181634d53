#include "codegen/report/pictures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "codegen/report/format.h"

namespace lanewise::codegen::report {
namespace {

// Mid tones, and text in the page's own colour, so that both light and dark themes show them.
constexpr const char *good = "#2f7ed8", *bad = "#d9541e", *faint = "#88888826", *wasted = "#d9541e55";
constexpr double cell = 17, row_height = 13, left = 58, top = 18;
constexpr int word_bytes = 4;

class Canvas {
 public:
  void box(double x, double y, double width, const char* colour) {
    body_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" fill="{}"/>)", x, y,
                         width - 1, row_height - 1, colour);
  }
  void text(double x, double y, std::string_view words, const char* anchor = "middle",
            const char* colour = "currentColor") {
    body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)", x, y, anchor,
                         colour, words);
  }
  /// A box with the number of its lane.
  void lane(double x, double y, double width, int number, const char* colour) {
    box(x, y, width, colour);
    if (width >= cell)
      text(x + width / 2 - 0.5, y + row_height - 4, fmt::to_string(number), "middle", "white");
  }
  void row_label(double y, std::string_view words) { text(left - 5, y + row_height - 4, words, "end"); }
  void line(double x1, double y1, double x2, double y2, const char* colour, double width = 1) {
    body_ += fmt::format(
        R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" stroke="{}" stroke-width="{}"/>)", x1, y1,
        x2, y2, colour, width);
  }
  void dot(double x, double y, const char* colour) {
    body_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4" fill="{}"/>)", x, y, colour);
  }

  [[nodiscard]] std::string svg(double width, double height, const char* label) const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{2}" width="{0:.0f}" height="{1:.0f}" )"
        R"(viewBox="0 0 {0:.0f} {1:.0f}" font-family="sans-serif" font-size="9">{3}</svg>)",
        width, height, label, body_);
  }

 private:
  std::string body_;
};

}  // namespace

std::string bank_picture(const AccessReport& access, const Machine& machine) {
  const BankModel& model = machine.bank_model;
  const int words = std::max(access.width_bytes / word_bytes, 1);
  Canvas canvas;
  canvas.row_label(0, "bank");
  for (int bank = 0; bank < model.banks; ++bank)
    canvas.text(left + (bank + 0.5) * cell, row_height - 4, fmt::to_string(bank));
  double y = top;
  int number = 0;
  for (const std::vector<int>& phase : (access.is_store ? model.stores : model.loads)[words / 2]) {
    std::map<int64_t, int> lane_at;  // lanes with one address share a pass
    for (const size_t lane : phase) {
      if (lane < access.lanes.size() && access.lanes[lane])
        lane_at.emplace(*access.lanes[lane] / word_bytes, lane);
    }
    std::vector<int> passes(model.banks);
    int rows = 0;
    for (const auto& [word, lane] : lane_at) {
      const int64_t bank = ir::floor_mod(word, model.banks);
      const int pass = passes[bank]++;
      if (pass == rows) canvas.box(left, y + row_height * rows++, model.banks * cell, faint);
      canvas.lane(left + static_cast<double>(bank) * cell, y + pass * row_height, words * cell, lane,
                  pass == 0 ? good : bad);
    }
    if (rows > 0) canvas.row_label(y, fmt::format("phase {}", number));
    y += rows > 0 ? rows * row_height + 4 : 0;
    ++number;
  }
  return canvas.svg(left + model.banks * cell, y, "lanes in banks");
}

std::string line_picture(const AccessReport& access, const Machine& machine) {
  constexpr double per_byte = cell / word_bytes;
  std::map<int64_t, std::map<int64_t, int>> lines;  // the lane at each byte of each
  for (int lane = 0; lane < std::ssize(access.lanes); ++lane) {
    if (const auto address = access.lanes[lane]) {
      lines[ir::floor_div(*address, machine.line_bytes)].emplace(ir::floor_mod(*address, machine.line_bytes),
                                                                 lane);
    }
  }
  const auto x = [](int64_t byte) { return left + static_cast<double>(byte) * per_byte; };
  Canvas canvas;
  canvas.row_label(0, "byte");
  for (int byte = 0; byte < machine.line_bytes; byte += machine.sector_bytes)
    canvas.text(x(byte), row_height - 4, fmt::to_string(byte), "start");
  double y = top;
  for (const auto& [line, lane_at] : lines) {
    canvas.row_label(y, fmt::format("line {}", line - lines.begin()->first));
    for (int byte = 0; byte < machine.line_bytes; byte += machine.sector_bytes) {
      const bool is_fetched = lane_at.lower_bound(byte) != lane_at.lower_bound(byte + machine.sector_bytes);
      canvas.box(x(byte), y, machine.sector_bytes * per_byte,
                 is_fetched && access.efficiency < 1 ? wasted : faint);
    }
    for (const auto& [byte, lane] : lane_at)
      canvas.lane(x(byte), y, access.width_bytes * per_byte, lane, good);
    y += row_height;
  }
  return canvas.svg(x(machine.line_bytes), y, "lanes in cache lines");
}

std::string roofline_picture(const Usage& usage, const Machine& machine) {
  constexpr double width = 400, height = 150;
  constexpr double least_intensity = -2, most_intensity = 4, decades_shown = 4;  // as powers of ten
  const double peak = std::log10(usage.peak_flops), slope = std::log10(machine.bytes_per_second),
               ceiling = std::floor(peak) + 1;
  const auto x = [](double intensity) {
    return left + (intensity - least_intensity) / (most_intensity - least_intensity) * width;
  };
  const auto y = [&](double rate) {
    return top + std::min((ceiling - rate) / (decades_shown + 1), 1.0) * height;
  };
  const auto roof = [&](double intensity) { return y(std::min(peak, slope + intensity)); };
  Canvas canvas;
  for (int power = least_intensity; power <= most_intensity; ++power) {
    canvas.line(x(power), top, x(power), top + height, faint);
    canvas.text(x(power), top + height + 11, fmt::format("{:g}", std::pow(10, power)));
  }
  for (int down = 0; down <= decades_shown + 1; ++down) {
    canvas.line(left, y(ceiling - down), left + width, y(ceiling - down), faint);
    canvas.text(left - 5, y(ceiling - down) + 3, with_prefix(std::pow(10, ceiling - down)), "end");
  }
  canvas.text(left - 5, 8, "flop/s", "end");
  canvas.text(left + width / 2, top + height + 24, "operations per byte");
  const double ridge = peak - slope;
  canvas.line(x(least_intensity), roof(least_intensity), x(ridge), y(peak), "currentColor", 1.5);
  canvas.line(x(ridge), y(peak), x(most_intensity), y(peak), "currentColor", 1.5);
  const auto mark = [&](double bytes, int row, const char* label, const char* colour) {
    const double intensity = std::clamp(std::log10(std::max(usage.operations, 1.0) / std::max(bytes, 1.0)),
                                        least_intensity, most_intensity);
    canvas.dot(x(intensity), roof(intensity), colour);
    canvas.dot(left + width - 150, top + height - 11 - 14 * row, colour);
    canvas.text(left + width - 142, top + height - 8 - 14 * row, label, "start");
  };
  mark(usage.fetched_bytes, 0, "bytes past the first-level cache", bad);
  mark(usage.bytes, 1, "each byte counted once", good);
  return canvas.svg(left + width + 20, top + height + 30, "roofline");
}

}  // namespace lanewise::codegen::report
