// Requests to the watch server. Paths are relative, so each carries the secret in the page's URL.

export async function request(method, path, body, signal) {
  let response;
  try {
    response = await fetch(path, { method, body: body && JSON.stringify(body), signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error("the watch server does not answer");
  }
  if (response.ok) return response.json();
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new Error(isJson ? (await response.json()).message : await response.text());
}

export function get(channel, path, query = {}, signal = undefined) {
  return request("GET", `channels/${channel}/${path}?${new URLSearchParams(query)}`, null, signal);
}

export function post(channel, path, body) {
  return request("POST", `channels/${channel}/${path}`, body);
}
