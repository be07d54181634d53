#include "dsl/schedule/trace.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "dsl/schedule/primitive_table.h"

namespace lanewise {
namespace {

using Refs = std::vector<Trace::Ref>;

/// Gives each loop and tensor a Python name of its own.
class Script {
 public:
  std::string tensors(const Refs& refs) { return names(refs, 't'); }
  std::string loops(const Refs& refs) { return names(refs, 'l'); }
  /// Even one name must unpack.
  std::string unpacked(const Refs& refs, char kind) {
    return refs.size() == 1 ? "(" + names(refs, kind) + ",)" : names(refs, kind);
  }

  void line(const std::string& code) { text_ += "    " + code + "\n"; }
  void get_loops(const Refs& refs, const Refs& tensor) {
    if (!refs.empty()) line(fmt::format("{} = s.loops({})", unpacked(refs, 'l'), tensors(tensor)));
  }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string names(const Refs& refs, char kind) {
    std::vector<std::string> list;
    for (const Trace::Ref& ref : refs) {
      std::string& name = names_[{kind, ref.id}];
      if (name.empty()) name = fresh_name(ref.name);
      list.push_back(name);
    }
    return fmt::to_string(fmt::join(list, ", "));
  }

  std::string fresh_name(std::string stem) {
    std::ranges::replace_if(stem, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
    if (stem.empty() || std::isalpha(stem[0]) == 0) stem.insert(0, "x");
    std::string name = stem;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", stem, ++suffixes_[stem]);
    return name;
  }

  std::string text_ = "import lanewise as lw\n\n\ndef schedule(s):\n";
  std::map<std::pair<char, int>, std::string> names_;
  std::map<std::string, int> suffixes_;
  std::set<std::string> taken_ = {
      "s",     "lw",    "schedule", "False",    "None",   "True",  "and",  "as",     "assert",   "async",
      "await", "break", "class",    "continue", "def",    "del",   "elif", "else",   "except",   "finally",
      "for",   "from",  "global",   "if",       "import", "in",    "is",   "lambda", "nonlocal", "not",
      "or",    "pass",  "raise",    "return",   "try",    "while", "with", "yield"};
};

}  // namespace

std::string Trace::str() const {
  Script script;
  script.line(script.unpacked(tensors, 't') + " = s.tensors()");
  std::set<int> used;
  for (const Step& step : steps) {
    for (const Ref& loop : step.loops) used.insert(loop.id);
  }
  for (const Stage& stage : stages) {
    if (std::ranges::any_of(stage.loops, [&](const Ref& loop) { return used.contains(loop.id); }))
      script.get_loops(stage.loops, {stage.tensor});
  }
  for (const Step& step : steps) {
    if (step.primitive == "rfactor") {
      script.line(
          fmt::format("{} = s.rfactor({})", script.tensors(step.new_tensors), script.loops(step.loops)));
      const auto boundary = step.new_loops.begin() + step.numbers.at(0);
      script.get_loops({step.new_loops.begin(), boundary}, step.new_tensors);
      script.get_loops({boundary, step.new_loops.end()}, step.tensors);
      continue;
    }
    const dsl::Primitive* primitive = dsl::primitive_of(step);
    // A step that makes a stage returns only its tensor.
    const bool makes_tensor = !step.new_tensors.empty();
    const std::string results =
        makes_tensor ? script.tensors(step.new_tensors) : script.loops(step.new_loops);
    script.line(fmt::format("{}{}s.{}({}{}{}{})", results, results.empty() ? "" : " = ", step.primitive,
                            script.tensors(step.tensors),
                            step.tensors.empty() || step.loops.empty() ? "" : ", ", script.loops(step.loops),
                            primitive != nullptr ? primitive->python_options(step) : ""));
    if (makes_tensor) script.get_loops(step.new_loops, step.new_tensors);
  }
  return script.text();
}

}  // namespace lanewise
