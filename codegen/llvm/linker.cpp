#include "codegen/llvm/linker.h"

#include <lld/Common/Driver.h>
#include <llvm/ADT/ScopeExit.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Signals.h>

#include <csignal>
#include <fstream>
#include <mutex>
#include <vector>

#include "ir/support/error.h"

LLD_HAS_DRIVER(elf)

namespace lanewise::codegen {
namespace {

/// To remove its temporary files, LLD takes over the process's signals and the thread's signal stack, and
/// would keep them.
int run_lld(const std::vector<const char*>& arguments, llvm::raw_ostream& messages) {
  static std::mutex one_at_a_time;  // LLD keeps its state in globals
  const std::scoped_lock lock(one_at_a_time);
  std::vector<char> memory(MINSIGSTKSZ + (128 << 10));  // LLVM allocates none if it finds one this large
  const stack_t lent = {.ss_sp = memory.data(), .ss_size = memory.size()};
  stack_t original = {};
  sigaltstack(&lent, &original);
  const llvm::scope_exit give_back([&] {
    llvm::sys::unregisterHandlers();
    sigaltstack(&original, nullptr);
  });
  return lld::lldMain(arguments, messages, messages, {{lld::Gnu, &lld::elf::link}}).retCode;
}

}  // namespace

std::string link_shared_object(std::string_view object, bool allow_undefined) {
  // LLD works only on files.
  llvm::SmallString<128> folder;
  if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("lanewise", folder)) {
    throw BuildError("cannot create a temporary folder for the linker (set TMPDIR): " + error.message());
  }
  const llvm::scope_exit clean_up([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  const std::string input = (folder + "/kernel.o").str(), output = (folder + "/kernel.so").str();
  if (!(std::ofstream(input, std::ios::binary) << object << std::flush))
    throw BuildError("cannot write " + input);

  std::vector<const char*> arguments = {"ld.lld", "-shared",      "--threads=1",
                                        "-o",     output.c_str(), input.c_str()};
  if (!allow_undefined) arguments.push_back("--no-undefined");
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (run_lld(arguments, stream) != 0) throw BuildError("LLD could not link the kernel: " + messages);
  const auto image = llvm::MemoryBuffer::getFile(output);
  if (!image) throw BuildError("cannot read " + output + ": " + image.getError().message());
  return (*image)->getBuffer().str();
}

}  // namespace lanewise::codegen
