<?xml version="1.0" encoding="utf-8"?>
<LinearLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:id="@+id/page"
    android:layout_width="match_parent"
    android:layout_height="match_parent"
    android:orientation="vertical">

  <LinearLayout
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:gravity="center_vertical"
      android:minHeight="64dp"
      android:paddingHorizontal="12dp">
    <ImageButton
        android:id="@+id/back"
        android:layout_width="48dp"
        android:layout_height="48dp"
        android:background="?android:attr/selectableItemBackgroundBorderless"
        android:contentDescription="@string/back"
        android:src="@drawable/back"
        android:tint="@color/text" />
    <TextView
        android:id="@+id/page_title"
        style="@style/Text"
        android:accessibilityHeading="true"
        android:ellipsize="end"
        android:maxLines="2"
        android:padding="8dp"
        android:textSize="24sp" />
  </LinearLayout>

  <ListView
      android:id="@+id/list"
      android:layout_width="match_parent"
      android:layout_height="match_parent"
      android:clipToPadding="false"
      android:divider="@null"
      android:listSelector="@android:color/transparent"
      android:scrollbarStyle="outsideOverlay" />

  <FrameLayout
      android:id="@+id/viewfinder"
      android:layout_width="match_parent"
      android:layout_height="0dp"
      android:layout_weight="1"
      android:background="@android:color/black"
      android:contentDescription="@string/viewfinder"
      android:visibility="gone" />
</LinearLayout>
