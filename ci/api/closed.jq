# Reads rustdoc's JSON, with the crate's list of items as $api. Prints a line for each set to which even an addition
# breaks a program: the variants or fields that it may list in full, and what a trait that it may implement requires.
.index as $index
| def item: $index[tostring] // empty;
def is_exported: .name as $name | $api | test("pub [a-z ]+ [a-z_:]+::\($name)\\b");
def is_exhaustive: .attrs | index("non_exhaustive") | not;
def is_sealed: any(.inner.trait.bounds[].trait_bound.trait.id | item; (is_exported | not) or is_sealed);
def line($name): "\($name) has just { \(map(item.name) | sort | join(", ")) }";
def fields:
    select(is_exhaustive) | (.inner.struct // .inner.variant).kind
    | if type == "string" then []
      elif .tuple then .tuple | select(all)
      else (.plain // .struct) | select(.has_stripped_fields | not) | .fields
      end;

$index[] | select(.crate_id == 0 and (.inner | .enum // .struct // .trait) and is_exported) | .name as $name
| if .inner.enum then
    (select(is_exhaustive) | .inner.enum.variants | line("enum \($name)")),
    (.inner.enum.variants[] | item | .name as $variant | fields | line("\($name)::\($variant)"))
  elif .inner.struct then
    fields | line("struct \($name)")
  else
    select(is_sealed | not) | .inner.trait.items
    | map(select(item.inner | .function.has_body // .assoc_const.value // .assoc_type.type | not))
    | line("the required part of trait \($name)")
  end
