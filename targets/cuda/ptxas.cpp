#include "targets/cuda/ptxas.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>

#include <fstream>
#include <sstream>

namespace lanewise::targets::cuda {
namespace {

/// From lines such as "Compiling entry function 'C' for 'sm_90'", "8 bytes stack frame" and "Used 30
/// registers".
std::map<std::string, codegen::MachineCode> parse(std::istream& log) {
  std::map<std::string, codegen::MachineCode> entries;
  codegen::MachineCode* entry = nullptr;
  for (std::string line; std::getline(log, line);) {
    const auto after = [&](llvm::StringRef words) { return llvm::StringRef(line).split(words).second; };
    if (const auto name = after("entry function '"); !name.empty())
      entry = &entries[name.split('\'').first.str()];
    if (entry == nullptr) continue;
    if (int count = 0; !after("Used ").consumeInteger(10, count)) entry->registers = count;
    if (int64_t bytes = 0;
        !entry->registers && !after(" bytes stack frame").empty() && std::istringstream(line) >> bytes) {
      entry->spill_bytes = bytes;
    }
  }
  return entries;
}

}  // namespace

std::map<std::string, codegen::MachineCode> ask_ptxas(const std::string& ptx) {
  const auto program = llvm::sys::findProgramByName("ptxas");
  llvm::SmallString<128> source, log;
  if (!program || llvm::sys::fs::createTemporaryFile("lanewise", "ptx", source)) return {};
  const llvm::FileRemover source_remover(source);
  if (llvm::sys::fs::createTemporaryFile("lanewise", "log", log)) return {};
  const llvm::FileRemover log_remover(log);

  std::ofstream(source.c_str()) << ptx;
  const llvm::StringRef architecture = llvm::StringRef(ptx).split("\n.target ").second.split('\n').first;
  const int status =
      llvm::sys::ExecuteAndWait(*program, {*program, "-v", "-arch", architecture, "-o", "/dev/null", source},
                                std::nullopt, {"", log.str(), log.str()});
  std::ifstream output(log.c_str());
  return status == 0 ? parse(output) : std::map<std::string, codegen::MachineCode>{};
}

}  // namespace lanewise::targets::cuda
