import type { Details } from './server';

export function Attributes({ details }: { details: Details }) {
  return (
    <section className="attributes" aria-label="Attributes">
      <h2>{details.attributes.length > 0 ? 'Attributes' : 'No attributes'}</h2>
      <dl>
        {details.attributes.map(({ name, text }) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{text}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}
