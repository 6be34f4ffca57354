import type { Wishes } from './frame';
import type { Player } from './player';
import { type Node, type Outline, ROOT_KEY } from './server';

interface Props {
  player: Player;
  outline: Outline;
  wishes: Wishes;
}

export function shapeText(shape: number[]): string {
  return shape.length === 0 ? 'scalar' : shape.join(' × ');
}

function Branch({ node, ...props }: Props & { node: Node }) {
  const { player, outline, wishes } = props;
  const listing = outline.groups[node.key];
  const isGroup = node.kind === 'group';
  const isSelected = node.key === outline.selected.key;
  const hidden = listing ? listing.size - listing.children.length : 0;

  // A first click on an open group shows its attributes, and a second closes it.
  function onClick() {
    player.select(node.key);
    if (!isGroup || node.key === ROOT_KEY) return;
    const others = player.state.wishes.open.filter((key) => key !== node.key);
    player.wish({ open: listing && isSelected ? others : [...others, node.key] });
  }

  return (
    <li>
      <button
        type="button"
        className={node.kind}
        aria-current={isSelected}
        aria-expanded={isGroup ? !!listing : undefined}
        onClick={onClick}
      >
        <span>{node.name}</span>
        {node.shape && <small>{shapeText(node.shape)}</small>}
      </button>
      {listing && (
        <ul>
          {listing.children.map((child) => (
            <Branch key={child.key} node={child} {...props} />
          ))}
          {hidden > 0 && (
            <li>
              <button type="button" onClick={() => player.wish({ childLimit: 2 * wishes.childLimit })}>
                <small>{`and ${hidden} more`}</small>
              </button>
            </li>
          )}
        </ul>
      )}
    </li>
  );
}

export function Tree(props: Props) {
  return (
    <ul className="tree" aria-label="Objects">
      <Branch node={{ key: ROOT_KEY, name: '/', kind: 'group' }} {...props} />
    </ul>
  );
}
