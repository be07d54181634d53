#include "targets/build/cache_key.h"

#include <elf.h>
#include <fmt/format.h>
#include <link.h>

#include <span>

#include "ir/printer.h"
#include "ir/visit.h"
#include "targets/host/driver/abi.h"
#include "targets/runtime/digest.h"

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

/// What emitters may rely on, and the printed program leaves out.
std::string unprinted_facts(const ir::Launch& launch) {
  std::string facts = fmt::format("{} bits", launch.index_bits);
  for (const ir::Buffer& buffer : ir::buffers_in(launch.body))
    facts += fmt::format(" {},{},{}", buffer->alignment, buffer->may_alias, buffer->wanted.elements);
  ir::for_each_node(launch.body, [&](const ir::Expr& e) {
    facts += fmt::format(" {}x{}", name_of(e->dtype()), e->type.lanes);
    if (e->op != ir::Op::Var) return;
    facts += fmt::format(":{},{},{},{}", e->range.low, e->range.high, e->congruence.modulus,
                         e->congruence.remainder);
  });
  return facts;
}

}  // namespace

std::string cache_key(const ir::Program& program, const Target& target) {
  std::string text =
      fmt::format("{}\n{} {} {} {} {}\n{}", compiler_build(), target.name, target.rocm.code_object_version,
                  target.cuda.newest_ptx, target.machine.max_shared_bytes, program.assumptions.packed,
                  ir::to_string(program));
  for (const ir::Launch& launch : program.launches) text += unprinted_facts(launch);
  if (target.kind == DeviceKind::host && host::cpu_has_optional_fma()) text += " fma";
  return runtime::digest(text);
}

}  // namespace lanewise::targets
