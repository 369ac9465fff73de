// The two libraries under `vendor/`, as far as the pages use them.

declare const hljs: {
  getLanguage(name: string): { name?: string } | undefined;
  highlight(text: string, options: { language: string; ignoreIllegals: boolean }): { value: string };
};

declare const Idiomorph: {
  morph(
    element: Element,
    content: Node[],
    options: {
      morphStyle: "innerHTML";
      callbacks: {
        beforeAttributeUpdated(name: string): boolean;
        beforeNodeMorphed(old: Node, now: Node): boolean;
      };
    },
  ): void;
};
