// Export's linker turns an imported shader file into its text.
declare module "*.glsl" {
  const source: string;
  export default source;
}

declare module "*.wgsl" {
  const source: string;
  export default source;
}
