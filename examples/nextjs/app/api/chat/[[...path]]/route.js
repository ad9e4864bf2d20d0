import { chatHandler } from "../../../../lib/retinue.mjs";

const handler = chatHandler({
  url: process.env.RETINUE_URL,
  key: process.env.RETINUE_KEY,
  target: "concierge",
  // Put your own sign-in here, and return { tenant, user }. Until then, everybody is refused.
  signedIn: async (request) => null,
});

export { handler as GET, handler as POST };
