import { isTransposed, type Plan, type Span, spanOf } from './plan';

function indices([begin, end]: Span): number[] {
  return Array.from({ length: end - begin }, (_, offset) => begin + offset);
}

export function Table({ plan, cells }: { plan: Plan; cells: string[] }) {
  if (plan.shape.length === 0) return <pre className="scalar">{cells[0]}</pre>;
  const rows = indices(spanOf(plan, plan.y));
  const columns = indices(spanOf(plan, plan.x));
  const cell = (row: number, column: number) =>
    cells[isTransposed(plan) ? column * rows.length + row : row * columns.length + column];
  return (
    <div className="table">
      <table>
        {plan.x !== undefined && (
          <thead>
            <tr>
              <td />
              {columns.map((index) => (
                <th key={index}>{index}</th>
              ))}
            </tr>
          </thead>
        )}
        <tbody>
          {rows.map((index, row) => (
            <tr key={index}>
              <th>{index}</th>
              {columns.map((other, column) => (
                <td key={other}>{cell(row, column)}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
