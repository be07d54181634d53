#include "codegen/lower/passes.h"
#include "ir/visit.h"

namespace lanewise::codegen {

using namespace ir;

Plan forbid_waiting_blocks(Plan plan, const Machine& machine) {
  for (Stage& stage : plan.stages) {
    if (stage.scan) stage.scan->blocks_wait = machine.blocks_make_progress;
  }
  return plan;
}

void take_tickets(Launch& launch, const Nest& nest, const StorageMap& tensors) {
  if (!nest.ticket.defined()) return;
  Expr is_first = boolean(true);
  for (const Expr& id : launch.thread_ids) is_first = is_first && eq(id, 0);
  const Buffer number = make_buffer({.name = "block_number", .dtype = u64, .shape = {1}, .space = shared});
  const Expr ticket = variable("ticket", {u64}), blocks = product(launch.grid);
  Stmts code = {make(Atomic{tensors.at(nest.ticket->buffer).flat,
                            {nest.ticket->args[0]},
                            constant(u64, 1.0),
                            is_first,
                            AtomicOp::add,
                            ticket}),
                make(Store{number, {0}, ticket, is_first})};
  const Expr block_number = loop_variable("block", blocks);
  const bool is_flat = launch.grid[1] == Expr(1) && launch.grid[2] == Expr(1);
  const DType counter = is_flat || blocks->range.high <= highest(i32).integer ? i32 : i64;
  code.push_back(make(Let{block_number, cast(DType::index, cast(counter, load(number, {0})))}));
  Expr rest = block_number;
  for (size_t d = 0; d < 3; rest = rest / launch.grid[d++]) {
    code.push_back(
        make(Let{launch.block_ids[d], d == 2 || (d == 0 && is_flat) ? rest : rest % launch.grid[d]}));
    launch.block_ids[d] = loop_variable("launched", launch.grid[d]);
  }
  code.push_back(launch.body);
  launch.body = block(code);
}

}  // namespace lanewise::codegen
