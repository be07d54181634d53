#include "codegen/analysis/queries.h"
#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Stmt skip_masked_trips(const Stmt& body) {
  return rewrite_stmts(body, [](const Stmt& s) {
    if (as<For>(s) == nullptr || as<For>(s)->first == Expr(0)) return s;
    For loop = *as<For>(s);
    const Expr first = std::exchange(loop.first, 0);
    if (register_indices(loop.body).contains(loop.var)) return make(std::move(loop));
    loop.extent = maximum(loop.extent - first, 0);
    loop.body = substitute(loop.body, {{loop.var, minimum(loop.var + first, loop.var->var->extent - 1)}});
    return make(std::move(loop));
  });
}

}  // namespace lanewise::codegen
