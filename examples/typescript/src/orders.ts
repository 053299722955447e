import { App, CancelledError, signalRef, StepTimeoutError } from "duely";
import { z } from "zod";

import { payments } from "./payments.js";

const Order = z.object({ id: z.int(), cents: z.int().positive() });

export const app = new App("shop");

/** The warehouse sends this when an order has left. */
export const packed = signalRef("packed", z.object({ parcel: z.string() }));

export const makeInvoice = app.job(
  "make-invoice",
  (ctx, sale: { charge: string; parcel: string }) => `invoice for ${sale.charge}, ${sale.parcel}`,
);

export const fulfil = app.job(
  "fulfil",
  { input: Order, params: { patience_ms: 2 * 86_400_000 } },
  async (ctx, order) => {
    const charge = await ctx.step("charge", ({ key }) => payments.charge(order.cents, key), {
      retry: { attempts: 5, backoff: "1s" },
    });
    try {
      const { parcel } = await ctx.waitFor(packed, { timeout: Number(ctx.params.patience_ms) });
      return await ctx.call("invoice", makeInvoice, { charge, parcel });
    } catch (error) {
      if (!(error instanceof StepTimeoutError || error instanceof CancelledError)) throw error;
      return await ctx.step("refund", ({ key }) => payments.refund(charge, key));
    }
  },
);
