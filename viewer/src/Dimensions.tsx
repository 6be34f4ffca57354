import { type Choices, type Plan, spanOf } from './plan';
import type { Player } from './player';

interface Props {
  player: Player;
  plan: Plan;
  choices: Choices;
}

function AxisChoice({ player, plan, axis }: Props & { axis: 'x' | 'y' }) {
  const other = axis === 'x' ? 'y' : 'x';
  const onChange = (dim: number) =>
    player.choose({
      [axis]: dim,
      [other]: dim === plan[other] ? plan[axis] : plan[other],
      viewport: undefined,
    });
  return (
    <label>
      {axis}
      <select value={plan[axis]} onChange={({ target }) => onChange(Number(target.value))}>
        {[...plan.shape.keys()].map((dim) => (
          <option key={dim} value={dim}>{`D${dim}`}</option>
        ))}
      </select>
    </label>
  );
}

function IndexChoice({ player, plan, choices, dim }: Props & { dim: number }) {
  const [begin, end] = spanOf(plan, dim);
  const chosen = choices.indices?.[dim];
  const choose = (index?: number) => player.choose({ indices: { ...choices.indices, [dim]: index } });
  return (
    <span className="index">
      {`D${dim}`}
      <input
        type="range"
        aria-label={`Index along D${dim}`}
        max={plan.shape[dim] - 1}
        value={chosen ?? end - 1}
        onChange={({ target }) => choose(target.valueAsNumber)}
      />
      <span>{end - begin > 1 ? `${begin}–${end - 1}` : begin}</span>
      <label title="Go to where each step wrote">
        <input
          type="checkbox"
          checked={chosen === undefined}
          onChange={({ target }) => choose(target.checked ? undefined : end - 1)}
        />
        {dim === plan.x ? 'first' : 'newest'}
      </label>
    </span>
  );
}

/** Which dimensions lie along the screen's axes, and the index in each of the others. */
export function Dimensions(props: Props) {
  const { plan } = props;
  const isCut = (dim: number) =>
    typeof plan.selection[dim] === 'number' ||
    (plan.vis === 'table' && spanOf(plan, dim)[1] - spanOf(plan, dim)[0] < plan.shape[dim]);
  return (
    <div className="dimensions">
      {plan.shape.length > 1 && <AxisChoice {...props} axis="x" />}
      {plan.shape.length > 1 && plan.y !== undefined && <AxisChoice {...props} axis="y" />}
      {[...plan.shape.keys()].filter(isCut).map((dim) => (
        <IndexChoice key={dim} {...props} dim={dim} />
      ))}
    </div>
  );
}
