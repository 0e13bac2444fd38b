// The official JavaScript SDK fetches a card and checks its signature. Usage: node verify_card.cjs URL JWK
const { verifyAgentCardSignature } = require("@a2a-js/sdk");
const { DefaultAgentCardResolver } = require("@a2a-js/sdk/client");

async function main(url, jwk) {
  const verify = verifyAgentCardSignature(async () => JSON.parse(jwk));
  const card = await new DefaultAgentCardResolver().resolve(`${url}/`);
  const passes = (one) => verify(one).then(() => true, () => false);
  console.debug = () => {};
  console.log(JSON.stringify([await passes(card), await passes({ ...card, name: "Another" })]));
}

main(...process.argv.slice(2));
