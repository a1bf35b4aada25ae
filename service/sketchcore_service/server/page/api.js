// The service's public routes. URLs are relative, so the page also works under a path prefix.

const TOKEN = "sketchcore-token";

/** What the user can put right. `parts` are its text and the options that it advises. */
export class Refusal extends Error {
  constructor(detail, status = 0, parts = [detail]) {
    super(detail);
    Object.assign(this, { status, parts });
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (secret) =>
    secret ? sessionStorage.setItem(TOKEN, secret) : sessionStorage.removeItem(TOKEN),
};

/** Send a request to a route, given as its segments, and return the response if it succeeded. */
export async function send(method, route, { query = {}, body, signal } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  const url = `v1/${route.map(encodeURIComponent).join("/")}?${new URLSearchParams(pairs)}`;
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const content = body === undefined || body instanceof Blob ? body : JSON.stringify(body);
  const response = await fetch(url, { method, headers, body: content, signal }).catch(() => {
    throw new Refusal("The service did not answer. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const { detail, parts } = await response.json().catch(() => ({}));
  throw new Refusal(detail ?? `The service answered ${response.status}.`, response.status, parts);
}

export const get = async (route, query) => (await send("GET", route, { query })).json();

/** Put a question, such as "decode", to a collection. The service drops it if `signal` aborts. */
export const ask = async (collection, question, body, signal) =>
  (await send("POST", ["collections", collection.name, question], { body, signal })).json();

export const warningsOf = (response) => JSON.parse(response.headers.get("Sketch-Warnings") ?? "[]");

let description;

/** The OpenAPI document, from which the forms take their options. */
export async function openapi() {
  description ??= await (await fetch("openapi.json")).json();
  return description;
}
