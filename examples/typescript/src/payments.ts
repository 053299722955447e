/** Stands in for a payment service, which uses `key` to do each request only once. */
export const payments = {
  charge(cents: number, key: string): Promise<string> {
    console.log(`charging ${cents} cents, with the key ${key}`);
    return Promise.resolve(`charge of ${cents}`);
  },

  refund(charge: string, key: string): Promise<string> {
    console.log(`refunding the ${charge}, with the key ${key}`);
    return Promise.resolve(`refund of the ${charge}`);
  },
};
