// The layers of a model that `freeze` and `train_only` can name.

import { html } from "../dom.js";
import { count, plural } from "../format.js";
import { button, folded, scroller } from "../widgets.js";

const sizeOf = ({ shape }) => shape.reduce((product, side) => product * side, 1);

/** A node's name stands for its tensors. Those of a node without a name stand for themselves. */
export function layerList({ parameters }, freeze) {
  const layers = Map.groupBy(parameters, ({ node, name }) => node || name);
  function row([name, tensors]) {
    const size = tensors.reduce((sum, tensor) => sum + sizeOf(tensor), 0);
    const names = tensors.map((tensor) => tensor.name).join(", ");
    const adder = button("Freeze", () => freeze(name), "quiet");
    adder.ariaLabel = `Freeze ${name}`;
    const about = html("p.hint", `${tensors[0].op} · ${plural(size, "weight")} in ${names}`);
    return html("li", html("div", html("code", name), about), adder);
  }
  const title = layers.size === 1 ? "The model’s layer" : `The model’s ${count(layers.size)} layers`;
  const list = html("ul.rows.layers", [...layers].map(row));
  return layers.size > 0 && folded(title, scroller("The model’s layers", list));
}
