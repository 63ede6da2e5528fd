/** FirstNormalObjectId: whatever initdb made has a lower OID. */
export const FIRST_USER_OID = 16384;
