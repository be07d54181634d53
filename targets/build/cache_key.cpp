#include "targets/build/cache_key.h"

#include <elf.h>
#include <fmt/format.h>
#include <link.h>

#include <span>

#include "targets/host/driver/abi.h"
#include "targets/runtime/digest.h"
#include "targets/tune/fingerprint.h"

// The linker defines it: the start of this library in memory.
extern "C" [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;

namespace lanewise::targets {
namespace {

/// The library's ELF notes, among them the linker's hash of all its code.
std::string compiler_build() {
  const auto* base = reinterpret_cast<const char*>(&__ehdr_start);
  const auto* segments =
      reinterpret_cast<const ElfW(Phdr)*>(reinterpret_cast<uintptr_t>(base) + __ehdr_start.e_phoff);
  std::string notes;
  for (const auto& segment : std::span(segments, __ehdr_start.e_phnum)) {
    if (segment.p_type == PT_NOTE) notes.append(base + segment.p_vaddr, segment.p_memsz);
  }
  return notes;
}

/// The fingerprint has every formula and type exactly, and the loop nests have the names and the printed
/// texts.
std::string description_of(const Schedule& schedule) {
  const ir::Plan& plan = schedule.plan();
  std::string text =
      fmt::format("{}\n{}\n{}", fingerprint(schedule), schedule.unscheduled().str(), schedule.trace().str());
  for (const ir::Argument& argument : plan.signature.arguments)
    text += fmt::format("\n{} {}", argument.name, static_cast<int>(argument.role));
  for (const ir::Expr& size : plan.signature.sizes) {
    text += fmt::format("\n{} {} {} {}", size->var->name, size->range.low, size->range.high,
                        plan.typical_sizes.contains(size) ? plan.typical_sizes.at(size) : -1);
  }
  return text;
}

}  // namespace

std::string cache_key(const Schedule& given, const Schedule* chosen, const Target& target,
                      Precision precision) {
  const Machine& machine = target.machine;
  return runtime::digest(
      fmt::format("{}\n{} {} {} {} {} {} {} {} {}\n{}\n{}", compiler_build(), target.name,
                  target.rocm.code_object_version, target.cuda.newest_ptx, target.has_size_classes,
                  machine.processors, machine.max_shared_bytes, machine.max_parameter_bytes,
                  target.kind == DeviceKind::host && host::cpu_has_optional_fma(), name_of(precision),
                  description_of(given), chosen != nullptr ? description_of(*chosen) : "automatic"));
}

}  // namespace lanewise::targets
