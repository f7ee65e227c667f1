// Appends an element. Its text is never read as markup.
const add = (parent, tag, text = "", attributes = {}) => {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = parent.appendChild(document.createElementNS(space, tag));
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
};
const milliseconds = (ms) => `${Number(ms.toPrecision(3))} ms`;
