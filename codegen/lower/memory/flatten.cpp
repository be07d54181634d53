#include "codegen/lower/passes.h"
#include "ir/bounds.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

Stmt flatten(const Stmt& body, const StorageMap& storage, bool predicate_reads) {
  return rewrite_accesses(body, [&](Access access, bool is_write) {
    const auto found = storage.find(access.buffer);
    if (found == storage.end()) return access;
    if (predicate_reads && !is_write)
      access.predicate = access.predicate && in_bounds(access.buffer, access.indices);
    return Access{found->second.flat, {found->second.layout.offset_of(access.indices)}, access.predicate};
  });
}

}  // namespace

Stmt flatten_globals(const Stmt& body, const StorageMap& storage) { return flatten(body, storage, true); }

Stmt flatten_tiles(const Stmt& body, const StorageMap& tiles) { return flatten(body, tiles, false); }

}  // namespace lanewise::codegen
