#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "dsl/schedule/trace.h"
#include "ir/support/error.h"
#include "ir/support/files.h"
#include "ir/support/limits.h"

namespace lanewise {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace::Ref, id, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace::Stage, tensor, loops)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace::Step, primitive, tensors, loops, numbers, word, layout_elements,
                                   slide, new_tensors, new_loops)

namespace {

constexpr std::string_view format_name = "lanewise trace";
constexpr int format_version = 1;
constexpr uintmax_t largest_file = 64 << 20;

Trace parse(const std::string& text) {
  constexpr int deepest = 8;
  const auto file = nlohmann::json::parse(
      text,
      [](int depth, auto /*event*/, const nlohmann::json& value) {
        if (depth > deepest) throw Error("it is nested more deeply than any trace");
        if (value.is_number_float() && std::fmod(value.get<double>(), 1) != 0)
          throw Error(value.dump() + " is not a whole number");
        if (value.is_number() && std::abs(value.get<double>()) > ir::limits::extent)
          throw Error(value.dump() + " is too large");
        return true;
      },
      true, true);
  if (!file.is_object() || file.value("format", "") != format_name) throw Error("it is not a Lanewise trace");
  if (const int version = file.at("version"); version > format_version) {
    throw Error(fmt::format("it has format {}, and this Lanewise reads up to {}; upgrade Lanewise", version,
                            format_version));
  }
  Trace trace = {file.at("tensors"), file.at("stages"), file.at("steps")};
  for (const Trace::Step& step : trace.steps) {
    // These two are printed as code.
    if ((step.primitive + step.word).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") !=
        std::string::npos)
      throw Error(fmt::format("the step {:?} with the option {:?} is damaged", step.primitive, step.word));
    const bool divides_loops =
        step.numbers.size() == 1 && step.numbers[0] >= 0 && step.numbers[0] <= std::ssize(step.new_loops);
    if (step.primitive == "rfactor" && !divides_loops) throw Error("an rfactor step in it is damaged");
  }
  return trace;
}

Trace parse(const std::string& text, const std::string& source) {
  try {
    return parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw Error(
        fmt::format("cannot read {}: it is damaged, or not JSON in UTF-8; if it was saved as UTF-16 or in "
                    "another encoding, save it as UTF-8 ({})",
                    source, error.what()));
  } catch (const Error& error) {
    throw Error(fmt::format("cannot read {}: {}", source, error.what()));
  }
}

}  // namespace

std::string Trace::to_json() const {
  const nlohmann::json file = {{"format", format_name},
                               {"version", format_version},
                               {"tensors", tensors},
                               {"stages", stages},
                               {"steps", steps}};
  return file.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Trace Trace::from_json(const std::string& text) { return parse(text, "the trace"); }

void Trace::save(const std::filesystem::path& path) const {
  if (const auto problem = ir::replace_file(path, to_json(), /*durable=*/true))
    throw Error(fmt::format("cannot write {}: {}", path.string(), *problem));
}

Trace Trace::load(const std::filesystem::path& path) {
  std::error_code problem;
  const uintmax_t size = std::filesystem::file_size(path, problem);
  if (problem) throw Error(fmt::format("cannot read {}: {}", path.string(), problem.message()));
  if (size > largest_file)
    throw Error(fmt::format("cannot read {}: a trace has at most {} bytes", path.string(), largest_file));
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(fmt::format("cannot read {}: {}", path.string(), ir::last_system_error()));
  return parse({std::istreambuf_iterator<char>(file), {}}, path.string());
}

}  // namespace lanewise
