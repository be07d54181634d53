#pragma once

#include "ir/nest/reduction_member.h"

namespace lanewise::ir {

/// Where threads cooperate, scores and weights are computed once, into tiles, for all the members that use
/// them. Those tiles hold the masks too, which their readers then need not test.
class SharedValues {
 public:
  /// `totals` says where each total that terms may use is kept.
  SharedValues(const StageCode& code, std::vector<Member>& members, const Substitution& totals)
      : code_(code), members_(members), totals_(totals) {}

  /// Makes the tiles, and has the members' terms read them.
  void keep_all();
  /// The member's guards, without those outside which `terms` add nothing by themselves.
  [[nodiscard]] Expr where_terms_count(const Member& member, const Exprs& terms) const;

  Stmts scores, weights, narrowed;  // what fills the tiles, in that order

 private:
  struct Masking {
    Exprs guards;
    Expr elsewhere;
  };

  [[nodiscard]] bool is_constant_outside(const Expr& guard, const Exprs& values,
                                         const Exprs& constants) const;
  [[nodiscard]] Exprs coordinates_in(const Expr& e) const;
  void keep(const Member& owner, const std::string& name, const Expr& value, const Expr& elsewhere,
            Stmts& code);
  void keep_narrowed(Member& product, const Expr& operand);

  const StageCode& code_;
  const StageLoops& layout_ = code_.layout;
  std::vector<Member>& members_;
  const Substitution& totals_;
  std::unordered_map<Expr, Masking> kept_under_;  // for the Loads of the tiles
};

}  // namespace lanewise::ir
