// The service's public routes. URLs are relative, so the page also works under a path prefix.

import { spell } from "./options.js";

const TOKEN = "sketchcore-token";

class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (secret) =>
    secret ? sessionStorage.setItem(TOKEN, secret) : sessionStorage.removeItem(TOKEN),
};

/** Send a request to a route, given as its segments, and return the response if it succeeded. */
export async function send(method, route, { query = {}, body } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  const url = `v1/${route.map(encodeURIComponent).join("/")}?${new URLSearchParams(pairs)}`;
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const content = body === undefined || body instanceof Blob ? body : JSON.stringify(body);
  const response = await fetch(url, { method, headers, body: content }).catch(() => {
    throw new ApiError(0, "The service did not answer. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  const detail = problem.parts?.map(spell).join("") ?? problem.detail;
  throw new ApiError(response.status, detail ?? `The service answered ${response.status}.`);
}

export const get = async (route, query) => (await send("GET", route, { query })).json();

/** Put a question, such as "decode", to a collection. */
export const ask = async (collection, question, body) =>
  (await send("POST", ["collections", collection.name, question], { body })).json();

let description;

/** The OpenAPI document, from which the forms take their options. */
export async function openapi() {
  description ??= await (await fetch("openapi.json")).json();
  return description;
}
