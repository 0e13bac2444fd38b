// An OpenID provider, on npm's oidc-provider. Usage: node provider.cjs PORT AUDIENCE
// PUT /keys gives it a JWK Set, whose first key signs. GET /fetches counts the requests for its public keys.
// Anyone can sign in with any password, and `ada+finance` is in the group finance.
const http = require("node:http");
const { json } = require("node:stream/consumers");

const [port, audience] = process.argv.slice(2);

function configuration(jwks) {
  return {
    jwks,
    clients: [{ client_id: "app", token_endpoint_auth_method: "none", redirect_uris: ["http://127.0.0.1/back"] }],
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    extraTokenClaims: (_, token) => {
      const [name, ...roles] = token.accountId.split("+");
      return { preferred_username: name, realm_access: { roles } };
    },
    features: {
      resourceIndicators: {
        defaultResource: () => audience,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ scope: "agents", audience, accessTokenFormat: "jwt" }),
      },
    },
  };
}

import(require.resolve("oidc-provider")).then(({ Provider }) => {
  let serve;
  let fetches = 0;
  http
    .createServer(async (request, response) => {
      if (request.url === "/fetches") return response.end(String(fetches));
      if (request.url === "/keys") {
        serve = new Provider(`http://127.0.0.1:${port}`, configuration(await json(request))).callback();
        return response.end();
      }
      if (request.url === "/jwks") fetches += 1;
      return serve(request, response);
    })
    .listen(port, "127.0.0.1");
});
