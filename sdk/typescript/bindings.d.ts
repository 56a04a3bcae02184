// componentize-js makes these from the WIT. Their types are in host.ts.
declare module "piton:hook/*";
