import { type RefObject, useLayoutEffect, useRef } from 'react';

/** Keeps a container scrolled to the bottom until the user scrolls up. Resumes when `turnId` changes. */
export function useAutoScroll(turnId: string | undefined): RefObject<HTMLDivElement> {
  const containerRef = useRef<HTMLDivElement>(null);
  // Otherwise the first frame lays out the oldest turns, and only then scrolls to the latest.
  useLayoutEffect(() => {
    containerRef.current!.scrollTop = containerRef.current!.scrollHeight;
  }, []);
  useLayoutEffect(() => {
    const node = containerRef.current!;
    let isPinnedToBottom = true;
    let previousScroll = { top: 0, end: 0 };
    const measureScroll = () => ({ top: node.scrollTop, end: node.scrollHeight - node.clientHeight });
    function onScroll(): void {
      const currentScroll = measureScroll();
      // `scrollTop` also decreases when the content shrinks.
      const hasScrolledUp = currentScroll.top < previousScroll.top && currentScroll.end >= previousScroll.end;
      isPinnedToBottom = !hasScrolledUp && (isPinnedToBottom || currentScroll.end - currentScroll.top < 20);
      node.style.overflowAnchor = isPinnedToBottom ? 'none' : 'auto';
      previousScroll = currentScroll;
    }
    const observer = new ResizeObserver(() => {
      if (isPinnedToBottom) {
        node.scrollTop = node.scrollHeight;
      }
      previousScroll = measureScroll();
    });
    node.style.overflowAnchor = 'none';
    [node, node.firstElementChild!].forEach(element => observer.observe(element));
    node.addEventListener('scroll', onScroll);
    return () => {
      observer.disconnect();
      node.removeEventListener('scroll', onScroll);
    };
  }, [turnId]);
  return containerRef;
}
