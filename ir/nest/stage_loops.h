#pragma once

#include "ir/nest/builder.h"

namespace lanewise::ir {

/// The loops of one stage at its destination: how far they run, and which of their points count.
struct StageLoops {
  std::vector<LoopInstance> loops;  // outermost first
  Exprs extents;                    // for each loop
  size_t first_shared = 0;          // from here on, the threads of `scope` share the loops out
  Scope scope = Scope::thread;

  Substitution axes;               // the stage's, in terms of the loops
  Substitution in_digits, digits;  // the same in two steps, as in Iteration; or empty
  Exprs slots;                     // the point's place in the destination

  Expr is_real = boolean(true);      // the point is neither padding nor a repeat of another
  Expr is_sequence = boolean(true);  // the same, for the parallel axes alone
  Expr is_writer;                    // this thread repeats no other
  Expr stores;                       // the point is real, and this thread is the one that stores it
  Exprs term_guards;                 // where a term of the reduction counts
  std::vector<ThreadAxis> reduced_axes;

  [[nodiscard]] bool is_cooperative() const { return scope != Scope::thread; }
};

/// Also gives the nest the loops that are bound. Throws Refusal.
StageLoops lay_out_loops(NestBuilder& builder, const Stage& stage, const Destination& destination);

}  // namespace lanewise::ir
